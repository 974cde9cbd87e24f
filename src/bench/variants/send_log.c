/* SPDX-License-Identifier: BSD-3-Clause */
/* Finds the rate and the order of what several queues have sent. Any thread. */
#include "send_log.h"

#include <errno.h>
#include <stdlib.h>

#include "moonlane/wg/session.h"

static int entry_compare(const void *a, const void *b)
{
	const struct send_log_entry *x = *(const struct send_log_entry *const *)a;
	const struct send_log_entry *y = *(const struct send_log_entry *const *)b;

	return x->sent != y->sent ? (x->sent > y->sent) - (x->sent < y->sent) : (x > y) - (x < y);
}

/* `seen` has a flag for each nonce used. False if one is unknown, or comes again. */
static bool entry_audit(const struct send_log_entry *entry, struct wg_window *window, bool *seen,
			uint64_t used, struct audit *audit)
{
	for (unsigned int i = 0; i < entry->count; i++) {
		uint64_t nonce = entry->nonces[i];

		if (nonce >= used || seen[nonce])
			return false;
		seen[nonce] = true;
		if (nonce < window->next) {
			audit->reordered++;
			audit->depth = MAX(audit->depth, window->next - 1 - nonce);
		}
		audit->refused += !wg_window_accept(window, nonce);
	}
	audit->packets += entry->count;
	return true;
}

static bool merged_audit(const struct send_log_entry **merged, size_t count, uint64_t start,
			 bool *seen, uint64_t used, struct audit *audit)
{
	uint64_t end = count ? merged[count - 1]->sent : start, warm = start + (end - start) / 4;
	struct wg_window window = { 0 };

	for (size_t i = 0; i < count; i++) {
		if (!entry_audit(merged[i], &window, seen, used, audit))
			return false;
		if (merged[i]->sent > warm)
			audit->per_cycle += merged[i]->count / (double)(end - warm);
	}
	return audit->packets == used;
}

int send_logs_audit(const struct send_log *const *send_logs, unsigned int count, uint64_t start,
		    uint64_t used, struct audit *audit)
{
	const struct send_log_entry **merged =
		calloc((size_t)count * SEND_LOG_BURSTS, sizeof(*merged));
	bool *seen = calloc(used + 1, sizeof(*seen));
	size_t entries = 0;
	int error = -ENOMEM;

	*audit = (struct audit){ 0 };
	if (merged && seen) {
		for (unsigned int i = 0; i < count; i++)
			for (unsigned int j = 0; j < send_logs[i]->count; j++)
				merged[entries++] = &send_logs[i]->entries[j];
		qsort((void *)merged, entries, sizeof(*merged), entry_compare);
		error = merged_audit(merged, entries, start, seen, used, audit) ? 0 : -EIO;
	}
	free((void *)merged);
	free(seen);
	return error;
}

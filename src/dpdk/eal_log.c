/* SPDX-License-Identifier: BSD-3-Clause */
/* Keeps the last lines of DPDK's log, which any thread may write under the stream's lock. */
#include "moonlane/dpdk/eal_log.h"

#include <errno.h>
#include <rte_log.h>
#include <stdio.h>
#include <string.h>

#include "moonlane/util/log.h"

#define KEPT_LINES 6

static FILE *stream;
static char lines[KEPT_LINES + 1][200]; /* one more, for the line being written */
static size_t finished, column;

static ssize_t eal_log_write(void *cookie UNUSED, const char *text, size_t length)
{
	for (size_t i = 0; i < length; i++) {
		char *line = lines[finished % ARRAY_SIZE(lines)];

		if (text[i] == '\n') {
			line[column] = '\0';
			finished += column > 0;
			column = 0;
		} else if (column < sizeof(lines[0]) - 1) {
			line[column++] = text[i];
		}
	}
	return (ssize_t)length;
}

int eal_log_hold(void)
{
	if (!stream)
		stream = fopencookie(NULL, "w", (cookie_io_functions_t){ .write = eal_log_write });
	return stream && rte_openlog_stream(stream) == 0 ? 0 : -ENOMEM;
}

void eal_log_forget(void)
{
	flockfile(stream);
	finished = column = 0;
	funlockfile(stream);
}

void eal_log_show(void)
{
	flockfile(stream);
	for (size_t i = finished - MIN(finished, KEPT_LINES); i < finished; i++) {
		const char *line = lines[i % ARRAY_SIZE(lines)];
		/* DPDK quotes a vdev string that it cannot parse, which may hold a secret. */
		const char *secret = strstr(line, "secret");

		log_info("  DPDK: %.*s%s", (int)(secret ? (size_t)(secret - line) : strlen(line)),
			 line, secret ? "..." : "");
	}
	funlockfile(stream);
}

/* SPDX-License-Identifier: BSD-3-Clause */
/* One trial: offers a load for a while, and sums up what became of it. Main thread. */
#include <math.h>
#include <unistd.h>

#include "generator.h"
#include "moonlane/util/clock.h"

/* A late generator makes up for no more packets than this, or its burst would be the loss. */
#define BACKLOG_MAX 256
#define FULL_TIME MILLISECOND /* for so long after it refused a frame, a port counts as full */
#define RATE_KEPT 0.98	      /* of the rate asked for, or else the generator was the limit */
#define WAITING_SHARE 0.1     /* of its time, or else likewise */
#define NAP_MICROSECONDS 20
#define OVERDUE_POLLS 1024 /* enough to empty any ring, unless other frames flood the port */
#define LINGER_PARTS 50	   /* a trial ends with one such part of --wait, to catch duplicates */

static enum gen_direction side_direction(enum side side)
{
	return side == SIDE_LAN ? GEN_SEAL : GEN_OPEN;
}

bool trial_serve(struct generator *gen, uint64_t now)
{
	unsigned int total = 0;

	sites_advance(&gen->sites, now);
	for (enum side side = SIDE_LAN; side <= SIDE_WAN; side++) {
		unsigned int count;

		if (!gen->ports[side].device)
			continue;
		/* Up to two bursts for each one sent, so that the way back never stays full. */
		count = sink_poll(gen, side);
		total += count + (count == DEVICE_BURST ? sink_poll(gen, side) : 0);
		port_send(&gen->ports[side], NULL, 0);
	}
	return total > 0;
}

static void idle(const struct generator *gen)
{
	if (gen->plan->nap)
		usleep(NAP_MICROSECONDS);
}

static uint64_t trial_total(const struct trial *trial)
{
	return trial->mpps > 0 ? (uint64_t)MAX(llround(trial->mpps * 1e6 * trial->seconds), 1)
			       : UINT64_MAX;
}

static bool gateway_is_full(const struct generator *gen, enum side side, uint64_t now)
{
	return gen->ports[side].shares_ring && now < gen->streams[side].full_at + FULL_TIME;
}

/* How many packets the rate asks for now. Under a window, all that are late stay owed. */
static uint64_t stream_owed(struct generator *gen, enum side side, const struct trial *trial,
			    uint64_t due, uint64_t now)
{
	struct stream_counts *counts = &gen->streams[side].counts;
	uint64_t owed = due - counts->sent - counts->refused - counts->missed;

	if (trial->window || owed <= BACKLOG_MAX)
		return owed;
	*(gateway_is_full(gen, side, now) ? &counts->refused : &counts->missed) +=
		owed - BACKLOG_MAX;
	return BACKLOG_MAX;
}

/* How many packets the window admits. If nothing comes for long, all in flight are given up. */
static uint64_t stream_room(const struct generator *gen, struct stream *stream,
			    const struct trial *trial, uint64_t now)
{
	uint64_t in_flight = stream->counts.sent - MIN(stream->passed, stream->counts.sent);

	if (!trial->window)
		return UINT64_MAX;
	if (in_flight >= trial->window && now > stream->moved_at + gen->plan->wait_ms * MILLISECOND)
		stream->passed = stream->counts.sent;
	return trial->window - MIN(in_flight, trial->window);
}

static unsigned int stream_send(struct generator *gen, enum side side, uint64_t most, uint64_t now)
{
	struct stream *stream = &gen->streams[side];
	unsigned int taken;

	if (!most)
		return 0;
	source_make(gen, stream, (unsigned int)MIN(most, DEVICE_BURST), now);
	now = clock_boot();
	taken = port_send(&gen->ports[side], stream->ready, stream->ready_count);
	stream->ready_count -= taken;
	if (stream->ready_count)
		stream->full_at = now;
	if (taken)
		stream->moved_at = now;
	for (unsigned int i = 0; i < taken; i++)
		stream->send_times[stream->counts.sent++ % SEND_TIMES] =
			(uint32_t)(now >> SEND_TIME_SHIFT);
	return taken;
}

/* Returns whether it did anything. If not, `held` has the directions that the gateway holds up. */
static bool trial_step(struct generator *gen, const struct trial *trial, uint64_t due, uint64_t now,
		       unsigned int *held)
{
	bool worked = trial_serve(gen, now);

	for (enum side side = SIDE_LAN; side <= SIDE_WAN; side++) {
		struct stream *stream = &gen->streams[side];
		uint64_t owed, room;

		if (!stream->sending)
			continue;
		owed = stream_owed(gen, side, trial, due, now);
		room = stream_room(gen, stream, trial, now);
		worked |= stream_send(gen, side, MIN(owed, room), now) > 0;
		if (owed && (!room || gateway_is_full(gen, side, now)))
			*held |= side_direction(side);
	}
	return worked;
}

/* Returns how long it took. */
static uint64_t trial_offer(struct generator *gen, const struct trial *trial, uint64_t start)
{
	uint64_t span = (uint64_t)(trial->seconds * 1e9), total = trial_total(trial), now = start;
	unsigned int seconds = 0;

	while (now - start < span && !gen_interrupted) {
		uint64_t before = now, due = (uint64_t)((double)(now - start) * trial->mpps / 1e3);
		unsigned int held = 0;
		bool worked = trial_step(gen, trial, trial->mpps > 0 ? MIN(due + 1, total) : total,
					 now, &held);

		if (!worked)
			idle(gen);
		now = clock_boot();
		for (enum side side = SIDE_LAN; side <= SIDE_WAN && !worked; side++)
			if (held & side_direction(side))
				gen->streams[side].counts.waited += now - before;
		if (now - start >= (seconds + 1) * SECOND && now - start < span)
			report_progress(gen, trial, ++seconds);
	}
	return now - start;
}

/*
 * Receives until all packets are back, or until a poll that began after the timeout finds nothing.
 */
static void stream_drain(struct generator *gen, const struct stream *stream, uint64_t wait)
{
	const struct stream_counts *counts = &stream->counts;

	for (unsigned int overdue = 0;
	     overdue < OVERDUE_POLLS && counts->received < counts->sent;) {
		uint64_t now = clock_boot();
		bool came = trial_serve(gen, now);

		overdue = now < stream->moved_at + wait ? 0 : overdue + 1;
		if (came)
			continue;
		if (overdue)
			return;
		idle(gen);
	}
}

static void trial_drain(struct generator *gen)
{
	uint64_t wait = gen->plan->wait_ms * MILLISECOND;

	stream_drain(gen, &gen->streams[SIDE_LAN], wait);
	stream_drain(gen, &gen->streams[SIDE_WAN], wait);
	/* Keep receiving a little longer, to catch duplicates. */
	for (uint64_t now = clock_boot(), end = now + wait / LINGER_PARTS; now < end;
	     now = clock_boot())
		if (!trial_serve(gen, now))
			idle(gen);
}

/* Another tool's packets may have any length. */
static void stream_sizes_note(const struct sites *sites, struct stream *stream)
{
	for (unsigned int len = 0; len < ARRAY_SIZE(stream->sizes); len++)
		stream->sizes[len] = stream->traffic.size ? 0 : (uint16_t)len;
	for (unsigned int i = 0; i < SIZE_SAMPLES; i++) {
		unsigned int size = traffic_size(sites, &stream->traffic, i);

		for (unsigned int len = size; len <= roundup(size, 16); len++)
			stream->sizes[len] = (uint16_t)size;
	}
}

static void stream_begin(struct generator *gen, enum side side, const struct trial *trial)
{
	struct stream *stream = &gen->streams[side];

	stream->traffic = trial->traffic;
	stream->traffic.open = side == SIDE_WAN;
	stream->sending = trial->direction & side_direction(side);
	stream->first += stream->counts.sent;
	stream->passed = stream->full_at = 0;
	memset(stream->orders, 0, trial->traffic.peers * sizeof(*stream->orders));
	memset(&stream->counts, 0, sizeof(stream->counts));
	stream_sizes_note(&gen->sites, stream);
	if (stream->sending && stream->traffic.open)
		source_preseal(gen, stream, trial_total(trial));
}

/* What a port of the generator's own has lost. */
static uint64_t ports_losses(const struct generator *gen)
{
	uint64_t losses = 0;

	for (enum side side = SIDE_LAN; side <= SIDE_WAN; side++) {
		struct device_status status;

		if (!gen->ports[side].device)
			continue;
		status = device_status(gen->ports[side].device);
		losses += status.rx_missed + status.rx_errors + status.tx_errors;
	}
	return losses;
}

static double microseconds(double ticks)
{
	return ticks * (1U << SEND_TIME_SHIFT) / MICROSECOND;
}

static struct outcome stream_sum(const struct stream *stream, const struct trial *trial,
				 uint64_t start, uint64_t took)
{
	const struct stream_counts *counts = &stream->counts;
	double span = (double)(MAX(start + took, counts->last_arrival) - start);
	uint64_t offered = counts->sent + counts->refused;
	/*
	 * A packet that was duplicated before sealing, and that we did not open, shows only as an
	 * excess in the count.
	 */
	uint64_t received =
		stream->sending ? MIN(counts->received, counts->sent) : counts->received;
	double intact = (double)received / (double)MAX(counts->received, 1);
	struct outcome outcome = {
		.trial = *trial,
		.offered = offered,
		.received = received,
		.checked = counts->checked,
		.reordered = counts->reordered,
		.duplicates = counts->duplicates + counts->received - received,
		.corrupt = counts->corrupt,
		.gaps = (uint64_t)MAX(counts->gaps, 0),
		.offered_mpps = (double)offered * 1e3 / (double)took,
		.mpps = (double)received * 1e3 / span,
		.gbps = (double)counts->bytes * intact * 8 / span,
		.loss = (double)(offered - MIN(received, offered)) / (double)MAX(offered, 1),
		.p50 = microseconds(latency_percentile(&counts->latency, 0.5)),
		.p99 = microseconds(latency_percentile(&counts->latency, 0.99)),
		.p999 = microseconds(latency_percentile(&counts->latency, 0.999)),
		.jitter = microseconds(latency_jitter(&counts->latency)),
	};
	bool kept_rate = trial->mpps > 0 && outcome.offered_mpps >= RATE_KEPT * trial->mpps;
	bool held_up = trial->window && (double)counts->waited >= WAITING_SHARE * (double)took;

	outcome.trial.traffic = stream->traffic;
	outcome.trial.seconds = (double)took / SECOND;
	outcome.limited = stream->sending && !kept_rate && !held_up;
	return outcome;
}

unsigned int trial_run(struct generator *gen, const struct trial *trial, struct outcome outcomes[2])
{
	unsigned int handshakes = gen->sites.handshakes, count = 0;
	uint64_t losses, start, took;
	bool overrun;

	report_progress(gen, trial, 0);
	gen->check = trial->check;
	stream_begin(gen, SIDE_LAN, trial);
	stream_begin(gen, SIDE_WAN, trial);
	losses = ports_losses(gen);
	start = clock_boot();
	took = trial_offer(gen, trial, start);
	source_clear(gen, &gen->streams[SIDE_LAN]);
	source_clear(gen, &gen->streams[SIDE_WAN]);
	trial_drain(gen);
	overrun = ports_losses(gen) != losses;
	for (enum side side = SIDE_LAN; side <= SIDE_WAN; side++) {
		if (!gen->streams[side].sending)
			continue;
		outcomes[count] = stream_sum(&gen->streams[side], trial, start, MAX(took, 1));
		outcomes[count].handshakes = gen->sites.handshakes - handshakes;
		outcomes[count++].limited |= overrun;
		gen->streams[side].sending = false;
	}
	return count;
}

void trial_listen(struct generator *gen, const struct trial *trial, struct outcome *outcome)
{
	unsigned int handshakes = gen->sites.handshakes;
	uint64_t losses = ports_losses(gen), start = clock_boot(), took;

	gen->check = trial->check;
	stream_begin(gen, SIDE_LAN, trial);
	took = trial_offer(gen, trial, start);
	*outcome = stream_sum(&gen->streams[SIDE_LAN], trial, start, MAX(took, 1));
	outcome->handshakes = gen->sites.handshakes - handshakes;
	outcome->limited = ports_losses(gen) != losses;
}

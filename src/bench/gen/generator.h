/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The parts of the load generator. One thread does everything.
 *
 *   gen.c picks trials; trial.c paces one: source.c ─► ports.c ─► gateway ─► ports.c ─► sink.c
 *
 * Packets carry a number and no time, so that they can be sealed ahead.
 */
#pragma once

#include <limits.h>
#include <signal.h>

#include "bench/sites/sites.h"
#include "gen.h"
#include "latency.h"
#include "moonlane/crypto/aead.h"
#include "moonlane/device/device.h"

#define SEND_TIMES (1U << 20) /* how many packets' send times are remembered */
#define SEND_TIME_SHIFT 4     /* send times count 16 ns, and wrap after a minute */
#define SIZE_SAMPLES 120      /* packets in a row that have each size in its share */

struct gen_port {
	struct device *device; /* NULL if that side is not played */
	struct device_spec spec;
	char name[PATH_MAX];
	bool shares_ring; /* with the gateway, so that what does not fit is the gateway's loss */
	struct rte_mbuf *urgent[DEVICE_BURST]; /* handshakes and ARP, which leave before data */
	unsigned int urgent_count;
};

/* Frames that were sealed before a trial, each behind its length. */
struct presealed {
	uint8_t *bytes;
	size_t size, next, end;
	uint64_t expires;
};

/* What became of one direction's packets in a trial. */
struct stream_counts {
	uint64_t sent;
	uint64_t refused; /* by a full ring of the gateway's */
	uint64_t missed;  /* not offered, because the generator or its port was late */
	uint64_t received, bytes, checked;
	uint64_t reordered, duplicates, corrupt;
	int64_t gaps;	 /* counters that the gateway used, and that never came */
	uint64_t waited; /* time with nothing to do but wait for the gateway */
	uint64_t last_arrival;
	struct latency latency;
};

struct stream {
	struct traffic traffic; /* size 0 for another tool's packets, which have no numbers */
	bool sending;
	uint64_t first;	 /* the trial's first sequence number; they go on from trial to trial */
	uint64_t passed; /* how many of the trial's packets are no longer in flight */
	uint64_t moved_at, full_at;
	struct rte_mbuf *ready[DEVICE_BURST]; /* made, but not yet taken by the port */
	unsigned int ready_count;
	uint32_t *send_times;
	struct wg_window *orders; /* for each peer, of sequence numbers */
	/* The size of the trial's packet that pads to each length of text, or 0 if none does. */
	uint16_t sizes[SITES_FRAME_MAX];
	struct stream_counts counts;
};

struct trial {
	const char *kind; /* for the report */
	enum gen_direction direction;
	struct traffic traffic;
	double mpps; /* each way; 0 for as fast as the window allows */
	double seconds;
	unsigned int window; /* each way; 0 for none */
	unsigned int check;
};

/* One direction of a trial. Rates are in Mpps, and times in microseconds. */
struct outcome {
	struct trial trial; /* with traffic.open set, and the seconds that it really took */
	uint64_t offered, received, checked, reordered, duplicates, corrupt, gaps;
	double offered_mpps, mpps, gbps, loss;
	double p50, p99, p999, jitter;
	unsigned int handshakes;
	bool limited; /* by the generator */
};

struct generator {
	const struct gen_plan *plan;
	const struct aead_engine *engine;
	struct rte_mempool *pool;
	struct gen_port ports[2];
	struct sites sites;
	struct stream streams[2]; /* by the side that they are sent on */
	struct presealed presealed;
	uint64_t *newest; /* for each peer, the birth of the newest session that has brought data */
	unsigned int check, bursts; /* of the sealed bursts, one in `check` is opened */
};

/* interrupt.c. After interrupts_catch, SIGINT and SIGTERM only set this flag. */
extern volatile sig_atomic_t gen_interrupted;
void interrupts_catch(void);

/* lab.c. The vdev string of a memif in the lab's directory. */
void lab_memif(const struct gen_lab *lab, enum side side, const char *role, char name[PATH_MAX]);

/* ports.c. Opens the ports from `first` to the WAN's. */
int ports_open(struct generator *gen, const struct gen_lab *lab, enum side first);
void ports_close(struct generator *gen);
/* For struct sites, with the generator as its context. */
void ports_send_urgent(void *context, enum side side, const uint8_t *frame, unsigned int len);
/* Sends the urgent frames, and then as many of these as fit. Moves the rest to the front. */
unsigned int port_send(struct gen_port *port, struct rte_mbuf **frames, unsigned int count);

/* source.c. Makes the stream's next frames, if none is ready. */
void source_make(struct generator *gen, struct stream *stream, unsigned int count, uint64_t now);
/* Seals up to `count` of the stream's first frames ahead of time, as far as memory allows. */
void source_preseal(struct generator *gen, const struct stream *stream, uint64_t count);
/* Discards what is made and not sent. */
void source_clear(struct generator *gen, struct stream *stream);

/* sink.c. Takes a burst from a port, and accounts for it. Returns its length. */
unsigned int sink_poll(struct generator *gen, enum side side);

/* trial.c. Receives, and keeps the peers alive. Returns whether anything came. */
bool trial_serve(struct generator *gen, uint64_t now);
/* Fills in an outcome for each direction of the trial, and returns how many that is. */
unsigned int trial_run(struct generator *gen, const struct trial *trial,
		       struct outcome outcomes[2]);
/* Sends nothing, and counts what the gateway seals. */
void trial_listen(struct generator *gen, const struct trial *trial, struct outcome *outcome);

/* report.c. Progress goes to stderr. */
void report_progress(const struct generator *gen, const struct trial *trial, unsigned int seconds);
void report_outcome(const struct gen_plan *plan, const struct outcome *outcome);
void report_heard(const struct gen_plan *plan, const struct outcome *outcome);

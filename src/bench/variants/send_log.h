/* SPDX-License-Identifier: BSD-3-Clause */
/* The nonces that left a sender and when, and what a peer would make of their order. */
#pragma once

#include "moonlane/crypto/aead.h"

#define SEND_LOG_BURSTS 8192

/*
 * What one transmit queue has sent. Two threads may each write a part of an entry, so the parts are
 * on separate cache lines.
 */
struct send_log {
	unsigned int count;
	struct send_log_entry {
		uint64_t sent OWN_LINE; /* TSC */
		unsigned int count;
		uint32_t nonces[AEAD_BURST_MAX] OWN_LINE; /* counted from the trial's first */
	} entries[SEND_LOG_BURSTS];
};

struct audit {
	uint64_t packets;
	uint64_t reordered; /* packets that left after one with a higher nonce */
	uint64_t depth;	    /* the most by which one was behind */
	uint64_t refused;   /* by the replay window, as too old */
	double per_cycle;   /* packets, in the last three quarters of the time */
};

/*
 * Merges the logs by time, as one wire would. `used` nonces were handed out since `start`.
 * Returns -EIO unless each of them left exactly once, or -ENOMEM.
 */
int send_logs_audit(const struct send_log *const *send_logs, unsigned int count, uint64_t start,
		    uint64_t used, struct audit *audit);

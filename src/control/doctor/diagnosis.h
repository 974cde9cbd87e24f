/* SPDX-License-Identifier: BSD-3-Clause */
/* Finds the first thing that fails for a peer, from the cable up. Control thread. */
#pragma once

#include "findings.h"

/* Tells the first thing that keeps the peer from working, if anything does. */
bool diagnosis_find(struct findings *findings, struct control_peer *peer);
bool suspect_report(struct findings *findings, enum severity severity, struct suspect *suspect);
/* Whether packets for it can be sealed now. */
bool peer_has_session(const struct control_peer *peer, uint64_t now);

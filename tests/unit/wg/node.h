/* SPDX-License-Identifier: BSD-3-Clause */
/* One end of a tunnel: a protocol core with a clock, a random source and a model data path. */
#pragma once

#include "moonlane/wg/wg.h"
#include "unit.h"

#define JITTER_MAX (SECOND / 3)

struct node {
	struct wg_device device;
	struct wg_peer peer;
	struct wg_activity activity;
	struct wg_now now;
	struct endpoint address;
	struct wg_output out; /* of the last call into the core */
	bool under_load, out_of_sessions;

	uint64_t random_state;
	bool random_fixed; /* every random byte is then random_byte */
	uint8_t random_byte;
	bool jitter_fixed; /* the core's only draw of four bytes is then `jitter` */
	uint32_t jitter;

	struct wg_session *sessions[WG_PEER_SESSIONS + 1]; /* and one arriving */
	bool published[WG_PEER_SESSIONS + 1];
	void (*on_publish)(const struct wg_session *session);
};

struct packet {
	size_t len;
	uint8_t bytes[WG_INITIATION_LEN];
};

/* The two ends that every test has. */
extern struct node a, b;

uint64_t random_next(uint64_t *state);

/* a and b as each other's peers, with a preshared key, no jitter and no session yet. */
int nodes_setup(void **state);
int nodes_teardown(void **state);
#define NODES_TEST(test) cmocka_unit_test_setup_teardown(test, nodes_setup, nodes_teardown)

void time_pass(uint64_t time);
/* Starts the core from nothing, with its private key filled with one byte. */
void node_start(struct node *node, uint8_t key_byte, uint8_t peer_key_byte);
unsigned int node_session_count(const struct node *node);

/* The message in the node's output, which must hold one. */
struct packet node_message(const struct node *node);
const struct wg_output *node_advance(struct node *node);
struct packet node_call(struct node *node);
enum wg_verdict node_receive(struct node *node, struct packet packet);
/* Makes mac1 right again, as anyone can who knows the receiver's public key. */
void packet_sign(struct packet *packet, const struct node *receiver);

/* A payload of 0 is a keepalive. Without a key, these stamp `wanted` and give an empty packet. */
struct packet node_seal(struct node *node, uint64_t payload);
bool node_open(struct node *node, struct packet packet, uint64_t *payload);

/* These assert success. The handshake takes no time, and ends with both ends confirmed. */
void nodes_send(struct node *from, uint64_t payload);
void nodes_answer(struct node *initiator, struct packet initiation);
void nodes_connect(struct node *initiator);

static inline struct node *node_other(const struct node *node)
{
	return node == &a ? &b : &a;
}

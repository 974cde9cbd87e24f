/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The packet loop of harness/pump.py, which loads it as a library. It plays both a host on the LAN
 * and the remote peer, and sends numbered packets each way. Handshakes are left to the caller.
 * The test's thread.
 */
#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <sodium.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#define SESSIONS_MAX 64
#define IN_FLIGHT 256
#define PATIENCE_MS 15000
#define MESSAGE_DATA 4
#define KEY_LEN 32
#define TAG_LEN 16
#define INNER_HEADERS 28 /* IPv4 and UDP */
#define PADDED_LEN 48

struct session {
	uint32_t index, remote_index;
	uint8_t send_key[KEY_LEN], receive_key[KEY_LEN];
	uint64_t sent, received;
};

struct direction {
	uint64_t sent, received;
};

/* harness/pump.py declares the same fields. */
struct pump {
	int lan, wan; /* connected UDP sockets */
	uint8_t inner_headers[INNER_HEADERS];
	struct direction outward, inward;
	uint64_t session_count;
	struct session sessions[SESSIONS_MAX]; /* the last one seals */
	uint8_t handshake[256];
	uint64_t handshake_len;
	char error[128];
};

struct data_message {
	uint32_t type, index;
	uint64_t counter;
	uint8_t sealed[PADDED_LEN + TAG_LEN];
};

bool pump_run(struct pump *pump, uint64_t limit, bool drain);

static bool pump_fail(struct pump *pump, const char *what)
{
	(void)snprintf(pump->error, sizeof(pump->error), "%s", what);
	return false;
}

static bool number_check(struct pump *pump, struct direction *direction, const uint8_t *payload)
{
	uint64_t number;

	memcpy(&number, payload, sizeof(number));
	if (number != direction->received) {
		(void)snprintf(pump->error, sizeof(pump->error),
			       "%s packet %" PRIu64 " came in place of %" PRIu64,
			       direction == &pump->inward ? "inward" : "outward", number,
			       direction->received);
		return false;
	}
	direction->received++;
	return true;
}

static bool outward_send(struct pump *pump)
{
	if (send(pump->lan, &pump->outward.sent, sizeof(pump->outward.sent), 0) < 0)
		return pump_fail(pump, strerror(errno));
	pump->outward.sent++;
	return true;
}

static bool inward_send(struct pump *pump)
{
	struct session *session = &pump->sessions[pump->session_count - 1];
	struct data_message message = {
		.type = htole32(MESSAGE_DATA),
		.index = htole32(session->remote_index),
		.counter = htole64(session->sent++),
	};
	uint8_t nonce[12] = { 0 };

	memcpy(nonce + 4, &message.counter, sizeof(message.counter));
	memcpy(message.sealed, pump->inner_headers, INNER_HEADERS);
	memcpy(message.sealed + INNER_HEADERS, &pump->inward.sent, sizeof(pump->inward.sent));
	crypto_aead_chacha20poly1305_ietf_encrypt(message.sealed, NULL, message.sealed, PADDED_LEN,
						  NULL, 0, NULL, nonce, session->send_key);
	if (send(pump->wan, &message, sizeof(message), 0) < 0)
		return pump_fail(pump, strerror(errno));
	pump->inward.sent++;
	return true;
}

static struct session *session_find(struct pump *pump, uint32_t index)
{
	for (uint64_t i = 0; i < pump->session_count; i++)
		if (pump->sessions[i].index == index)
			return &pump->sessions[i];
	return NULL;
}

static bool data_open(struct pump *pump, struct data_message *message, size_t sealed_len)
{
	struct session *session = session_find(pump, le32toh(message->index));
	uint8_t nonce[12] = { 0 };

	memcpy(nonce + 4, &message->counter, sizeof(message->counter));
	if (!session || crypto_aead_chacha20poly1305_ietf_decrypt(message->sealed, NULL, NULL,
								  message->sealed, sealed_len, NULL,
								  0, nonce, session->receive_key))
		return pump_fail(pump, "a data message is not authentic");
	if (le64toh(message->counter) != session->received++)
		return pump_fail(pump, "a counter was skipped or used again");
	if (sealed_len == TAG_LEN)
		return true;
	return number_check(pump, &pump->outward, message->sealed + INNER_HEADERS);
}

/* Stops at a handshake message, since what follows it may need its session. */
static bool outward_receive(struct pump *pump)
{
	ssize_t len;

	while ((len = recv(pump->wan, pump->handshake, sizeof(pump->handshake), MSG_DONTWAIT)) >
	       0) {
		struct data_message message;
		size_t header_len = sizeof(message) - sizeof(message.sealed);

		if (pump->handshake[0] != MESSAGE_DATA) {
			pump->handshake_len = (uint64_t)len;
			break;
		}
		if ((size_t)len != sizeof(message) && (size_t)len != header_len + TAG_LEN)
			return pump_fail(pump, "a data message has the wrong length");
		memcpy(&message, pump->handshake, sizeof(message));
		if (!data_open(pump, &message, (size_t)len - header_len))
			return false;
	}
	return true;
}

static bool inward_receive(struct pump *pump)
{
	uint8_t payload[sizeof(uint64_t)];

	while (recv(pump->lan, payload, sizeof(payload), MSG_DONTWAIT) == sizeof(payload))
		if (!number_check(pump, &pump->inward, payload))
			return false;
	return true;
}

static bool direction_has_room(const struct direction *direction, uint64_t limit)
{
	return direction->sent < limit && direction->sent - direction->received < IN_FLIGHT;
}

static bool direction_is_done(const struct direction *direction, uint64_t limit, bool drain)
{
	return (drain ? direction->received : direction->sent) >= limit;
}

/*
 * Runs until `limit` packets have been sent each way, and with `drain` received too, or until a
 * handshake message arrives. Returns false on loss, disorder or any other error.
 */
bool pump_run(struct pump *pump, uint64_t limit, bool drain)
{
	struct pollfd sockets[] = { { pump->lan, POLLIN, 0 }, { pump->wan, POLLIN, 0 } };

	if (sodium_init() < 0)
		return pump_fail(pump, "libsodium does not start");
	pump->handshake_len = 0;
	while (!pump->handshake_len) {
		while (direction_has_room(&pump->outward, limit))
			if (!outward_send(pump))
				return false;
		while (direction_has_room(&pump->inward, limit))
			if (!inward_send(pump))
				return false;
		if (direction_is_done(&pump->outward, limit, drain) &&
		    direction_is_done(&pump->inward, limit, drain))
			break;
		if (poll(sockets, 2, PATIENCE_MS) <= 0)
			return pump_fail(pump, "the packets in flight never arrived");
		if (!inward_receive(pump) || !outward_receive(pump))
			return false;
	}
	return true;
}

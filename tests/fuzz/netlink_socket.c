/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Fuzzes the loops that receive from netlink: a call, a batch and a subscription. An input picks
 * one, and lists the datagrams or errors that the socket gives it. ASan does not see into libmnl,
 * so each input runs twice, with other bytes behind each datagram, and must end the same.
 */
#include <errno.h>

#include "control/kernel/netlink/netlink.h"
#include "fuzz.h"

#define BATCH 4
#define BEHIND 512 /* bytes, which is more than a reason holds */

struct outcome {
	int result, results[BATCH];
	unsigned int messages;
	bool overrun;
	char reason[sizeof(((struct netlink *)NULL)->reason)];
};

static struct netlink netlink;
static struct input datagrams, received;
static uint8_t filler;

WRAP(mnl_socket_sendto);
ssize_t wrap_mnl_socket_sendto(const struct mnl_socket *socket UNUSED, const void *request UNUSED,
			       size_t size)
{
	return (ssize_t)size;
}

WRAP(sendmsg);
ssize_t wrap_sendmsg(int fd UNUSED, const struct msghdr *header UNUSED, int flags UNUSED)
{
	return 0;
}

/* A datagram of one byte stands for an error. */
WRAP(mnl_socket_recvfrom);
ssize_t wrap_mnl_socket_recvfrom(const struct mnl_socket *socket UNUSED, void *buffer, size_t size)
{
	static const int errors[] = { EINTR, ENOBUFS, ENOSPC };
	bool ended = !datagrams.size;
	struct input next = input_string(&datagrams);

	if (ended || next.size == 1) {
		errno = ended ? EAGAIN : errors[next.data[0] % ARRAY_SIZE(errors)];
		return -1;
	}
	REQUIRE(next.size + BEHIND <= size);
	memset(mempcpy(buffer, next.data, next.size), filler, BEHIND);
	received = (struct input){ buffer, next.size };
	return (ssize_t)next.size;
}

static void message_check(const struct nlmsghdr *message, void *context)
{
	size_t at = (size_t)((const uint8_t *)message - received.data);

	REQUIRE(at < received.size && at % NLMSG_ALIGNTO == 0);
	REQUIRE(message->nlmsg_len >= sizeof(*message) && message->nlmsg_len <= received.size - at);
	((struct outcome *)context)->messages++;
}

static void input_play(struct input input, uint8_t behind, struct outcome *outcome)
{
	struct subscription subscription = { .socket = netlink.socket };
	unsigned int which = input_byte(&input) % 3;
	struct request requests[BATCH];

	datagrams = input;
	filler = behind;
	netlink = (struct netlink){ .socket = netlink.socket };
	memset(outcome, 0, sizeof(*outcome));
	for (size_t i = 0; i < BATCH; i++)
		request_start(&requests[i], RTM_GETROUTE, 0, sizeof(struct rtmsg));
	if (which == 0)
		outcome->result = netlink_call(&netlink, requests, message_check, outcome);
	else if (which == 1)
		outcome->result = netlink_batch(&netlink, requests, BATCH, outcome->results);
	else
		REQUIRE(!subscription_read(&subscription, 8, message_check, outcome) ||
			!datagrams.size);
	REQUIRE(outcome->result <= 0);
	outcome->overrun = subscription.overrun;
	memcpy(outcome->reason, netlink.reason, sizeof(outcome->reason));
}

int LLVMFuzzerInitialize(int *argc UNUSED, char ***argv UNUSED)
{
	REQUIRE(netlink_open(&netlink, NETLINK_ROUTE) == 0);
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct outcome first, second;

	input_play((struct input){ data, size }, 0, &first);
	input_play((struct input){ data, size }, 0xfe, &second);
	REQUIRE(first.result == second.result && first.messages == second.messages &&
		first.overrun == second.overrun && strcmp(first.reason, second.reason) == 0 &&
		memcmp(first.results, second.results, sizeof(first.results)) == 0);
	return 0;
}

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Fuzzes the server behind the command socket, wg(8)'s socket and the metrics, and the reader of
 * HTTP. An input is a protocol, a size for the pieces, and a client's bytes.
 */
#include <sys/un.h>
#include <unistd.h>

#include "control/api/exporter.h"
#include "fuzz.h"
#include "moonlane/util/server.h"

#define ANSWER "done"
#define TURNS 3 /* to accept, to read, and to read again into a larger buffer */

static char *request_answer(void *context, char *request);

static const struct server_protocol protocols[] = {
	{ .terminator = "\n", .request_max = 64, .answer = request_answer },
	{ .terminator = "\n\n", .request_max = 5000, .answer = request_answer },
	{ .terminator = "\r\n\r\n", .request_max = 300, .answer = request_answer },
};

static struct loop *loop;
static struct listener {
	struct server *server;
	struct sockaddr_un address;
	socklen_t size;
} listeners[ARRAY_SIZE(protocols)];
static struct input expected; /* its data is NULL if the request is too long */
static unsigned int answers;

static char *request_answer(void *context UNUSED, char *request)
{
	answers++;
	REQUIRE(!request == !expected.data);
	if (request) {
		char *exact = (char *)input_copy(expected, expected.size + 1);
		enum http_verdict verdict = http_parse(exact);

		REQUIRE(strcmp(request, exact) == 0);
		REQUIRE(verdict != HTTP_METRICS || strncmp(exact, "GET /metrics", 12) == 0);
		free(exact);
	}
	return strdup(ANSWER);
}

/* Sets `expected`, and returns whether an answer is due. */
static bool request_foresee(const struct server_protocol *protocol, struct input input)
{
	const uint8_t *end = memmem(input.data, MIN(input.size, protocol->request_max),
				    protocol->terminator, strlen(protocol->terminator));

	expected = end ? (struct input){ input.data, end - input.data } : (struct input){ 0 };
	return end ? !memchr(expected.data, 0, expected.size) : input.size >= protocol->request_max;
}

static void loop_settle(void)
{
	for (unsigned int i = 0; i < TURNS; i++)
		loop_turn(loop, 0);
}

int LLVMFuzzerInitialize(int *argc UNUSED, char ***argv UNUSED)
{
	loop = loop_new();
	for (size_t i = 0; i < ARRAY_SIZE(protocols); i++) {
		struct listener *listener = &listeners[i];
		struct sockaddr *address = (struct sockaddr *)&listener->address;
		int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

		/* The kernel picks a name that nobody has. */
		address->sa_family = AF_UNIX;
		listener->size = sizeof(listener->address);
		REQUIRE(loop && fd >= 0 && bind(fd, address, sizeof(sa_family_t)) == 0);
		REQUIRE(listen(fd, 1) == 0 && getsockname(fd, address, &listener->size) == 0);
		REQUIRE(server_open(loop, fd, &protocols[i], NULL, &listener->server) == 0);
	}
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	unsigned int which = input_byte(&input) % ARRAY_SIZE(protocols), piece = input_byte(&input);
	const struct listener *listener = &listeners[which];
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	bool due = request_foresee(&protocols[which], input);
	char reply[sizeof(ANSWER)] = "";

	REQUIRE(fd >= 0 && connect(fd, (const void *)&listener->address, listener->size) == 0);
	answers = 0;
	piece += 1 + input.size / 32;
	while (input.size) {
		struct input part = input_take(&input, piece);

		send(fd, part.data, part.size, MSG_NOSIGNAL);
		loop_settle();
	}
	REQUIRE(answers == due);
	if (due)
		REQUIRE(recv(fd, reply, sizeof(reply) - 1, 0) > 0 && strcmp(reply, ANSWER) == 0);
	close(fd);
	loop_settle();
	return 0;
}

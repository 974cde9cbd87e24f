/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Fuzzes the capture socket. An input is a client's request, a size for its pieces, and packets.
 * If the daemon takes the filter, the client must get just those that match it as a whole.
 */
#include <net/if_arp.h>
#include <pcap/pcap.h>
#include <pcap/sll.h>
#include <sys/un.h>
#include <unistd.h>

#include "control/api/capture.h"
#include "fuzz.h"
#include "moonlane/state/capture.h"
#include "moonlane/util/log.h"
#include "moonlane/util/unix_socket.h"

#define PACKET_MAX 2048
#define PACKETS_MAX 8

static struct state state;
static struct retirement retirement = { .state = &state };
static struct loop *loop;
static struct sockaddr_un address = { .sun_family = AF_UNIX };
static socklen_t address_size = sizeof(address);

/* The kernel picks a name that nobody has, and leaves no file behind. */
WRAP(unix_listen);
int wrap_unix_listen(const char *path UNUSED)
{
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	REQUIRE(fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof(sa_family_t)) == 0);
	REQUIRE(listen(fd, 1) == 0 &&
		getsockname(fd, (struct sockaddr *)&address, &address_size) == 0);
	return fd;
}

/* Under ASan, queues of the real size would take most of the time. */
WRAP(queue_open);
int wrap_queue_open(struct queue *queue, size_t size UNUSED, struct wakeup *wakeup)
{
	return real_queue_open(queue, 4 * (size_t)PACKET_MAX, wakeup);
}

static void client_read(int fd, void *to, size_t size)
{
	loop_turn(loop, 0);
	REQUIRE(recv(fd, to, size, 0) == (ssize_t)size);
}

static struct capture_record record_read(int fd)
{
	struct capture_record record;

	client_read(fd, &record, sizeof(record));
	return record;
}

static void request_send(int fd, struct capture_request *request, struct input *input)
{
	size_t piece = 512 + 16 * (size_t)input_byte(input);
	struct input filter, bytes = { (const uint8_t *)request, sizeof(*request) };

	request->sides = input_byte(input);
	request->snap_len = (uint32_t)input_number(input, 4);
	request->filter_len = (uint32_t)input_number(input, 4);
	filter = input_take(input, MIN(request->filter_len, CAPTURE_FILTER_MAX) *
					   sizeof(request->filter[0]));
	memcpy(request->filter, filter.data, filter.size);
	while (bytes.size) {
		struct input part = input_take(&bytes, piece);

		REQUIRE(send(fd, part.data, part.size, MSG_NOSIGNAL) == (ssize_t)part.size);
		loop_turn(loop, 0);
	}
}

static bool filter_matches(const struct capture_request *request, const uint8_t *whole, size_t size)
{
	const struct bpf_program program = { request->filter_len,
					     (struct bpf_insn *)request->filter };
	const struct pcap_pkthdr header = { .caplen = size, .len = size };

	return pcap_offline_filter(&program, &header, whole);
}

static void packet_offer(int fd, const struct capture_request *request, struct input *input)
{
	const struct sll_header cooked = { .sll_hatype = htons(ARPHRD_NONE),
					   .sll_protocol = htons(TYPE_IPV4) };
	enum capture_side side = input_byte(input) % CAPTURE_SIDE_COUNT;
	size_t len = input_number(input, 2) % PACKET_MAX, size = sizeof(cooked) + len;
	uint8_t *data = input_copy(input_string(input), len);
	uint8_t whole[sizeof(cooked) + PACKET_MAX], shown[sizeof(whole)];
	struct capture_record record;

	memcpy(mempcpy(whole, &cooked, sizeof(cooked)), data, len);
	capture_offer(
		state.stages[STAGE_RX].capture, side,
		&(struct capture_packet){ .data = data, .len = len, .type = cooked.sll_protocol },
		DROP_NONE);
	free(data);
	if (!(request->sides >> side & 1) || !filter_matches(request, whole, size))
		return;
	record = record_read(fd);
	REQUIRE(record.kind == CAPTURE_PACKET && record.side == side && record.whole_len == size &&
		record.len == MIN(size, request->snap_len));
	client_read(fd, shown, record.len);
	REQUIRE(memcmp(shown, whole, record.len) == 0);
}

int LLVMFuzzerInitialize(int *argc UNUSED, char ***argv UNUSED)
{
	static struct capture *capture;

	log_quieten();
	loop = loop_new();
	REQUIRE(loop && capture_open(loop, &retirement, "/run", &capture) == 0);
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	struct input input = { data, size };
	struct capture_request request = { 0 };
	unsigned int answer;

	REQUIRE(fd >= 0 && connect(fd, (struct sockaddr *)&address, address_size) == 0);
	loop_turn(loop, 0);
	request_send(fd, &request, &input);
	answer = record_read(fd).kind;
	REQUIRE(answer == CAPTURE_STARTED || answer == CAPTURE_REFUSED);
	if (answer == CAPTURE_STARTED) {
		for (unsigned int i = 0; i < PACKETS_MAX && input.size; i++)
			packet_offer(fd, &request, &input);
		shutdown(fd, SHUT_WR);
		REQUIRE(record_read(fd).kind == CAPTURE_ENDED);
	}
	REQUIRE(!state.stages[STAGE_RX].capture);
	close(fd);
	retirement_finish(&retirement);
	return 0;
}

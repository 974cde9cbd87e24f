/* SPDX-License-Identifier: BSD-3-Clause */
/* Filters packets for a capture, and queues their copies. rx, tx and the control thread. */
#include "moonlane/state/capture.h"

#include <net/if_arp.h>
#include <pcap/pcap.h>
#include <pcap/sll.h>
#include <unistd.h>

#include "moonlane/net/packet.h"
#include "moonlane/util/clock.h"

#define IPV4_HEADER_MAX 60

_Static_assert(sizeof(struct sock_filter) == sizeof(struct bpf_insn), "they are the same");
_Static_assert(CAPTURE_SNAP_MIN >= SLL_HDR_LEN + sizeof(struct ipv6), "a copy has its TTL");

struct capture_packet capture_ip_packet(const uint8_t *ip, unsigned int len, bool outbound)
{
	return (struct capture_packet){ .data = ip,
					.len = len,
					.type = family_ether_type(ip_family(ip)),
					.outbound = outbound };
}

/* Returns how much of the room it took. */
static unsigned int packet_copy(uint8_t *to, unsigned int room, const struct capture_packet *packet)
{
	unsigned int len = MIN(packet->len, room - SLL_HDR_LEN);
	struct sll_header header = {
		.sll_pkttype = htons(packet->outbound ? LINUX_SLL_OUTGOING : LINUX_SLL_HOST),
		.sll_hatype = htons(packet->source_mac ? ARPHRD_ETHER : ARPHRD_NONE),
		.sll_halen = htons(packet->source_mac ? 6 : 0),
		.sll_protocol = packet->type,
	};

	if (packet->source_mac)
		memcpy(header.sll_addr, packet->source_mac, 6);
	memcpy(to, &header, SLL_HDR_LEN);
	memcpy(to + SLL_HDR_LEN, packet->data, len);
	if (packet->ttl_decremented)
		ip_ttl_increment(to + SLL_HDR_LEN);
	return SLL_HDR_LEN + len;
}

static unsigned int packet_whole_len(const struct capture_packet *packet)
{
	return SLL_HDR_LEN + packet->len + packet->hidden;
}

static bool filter_agrees(struct capture_queue *capture, const struct capture_packet *packet)
{
	const struct bpf_program program = { capture->request->filter_len,
					     (struct bpf_insn *)capture->request->filter };
	const struct pcap_pkthdr header = { .caplen = packet_copy(capture->scratch, capture->reach,
								  packet),
					    .len = packet_whole_len(packet) };

	return pcap_offline_filter(&program, &header, capture->scratch);
}

void capture_offer(struct capture_queue *capture, enum capture_side side,
		   const struct capture_packet *packet, enum drop reason)
{
	unsigned int len = MIN(SLL_HDR_LEN + packet->len, capture->request->snap_len);
	struct capture_record *record;

	if (!capture_wants(capture, side) || !filter_agrees(capture, packet))
		return;
	record = queue_reserve(&capture->queue, sizeof(*record) + len);
	if (!record) {
		COUNT(capture->missed, 1);
		return;
	}
	*record = (struct capture_record){
		.time = clock_wall(),
		.missed = capture->missed - capture->missed_told,
		.len = len,
		.whole_len = packet_whole_len(packet),
		.kind = CAPTURE_PACKET,
		.side = (uint8_t)side,
		.reason = (uint8_t)reason,
		.outbound = packet->outbound,
	};
	packet_copy(record->data, len, packet);
	capture->missed_told = capture->missed;
	queue_commit(&capture->queue, sizeof(*record) + len);
}

/* libpcap's own check lets loops and unknown opcodes pass. The kernel's does not. */
static bool filter_valid(const struct capture_request *request)
{
	const struct sock_fprog program = { (unsigned short)request->filter_len,
					    (struct sock_filter *)request->filter };
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	bool valid;

	if (fd < 0)
		return false;
	valid = setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program)) == 0;
	close(fd);
	return valid;
}

bool capture_request_valid(const struct capture_request *request)
{
	return request->sides && request->sides < 1U << CAPTURE_SIDE_COUNT &&
	       request->snap_len >= CAPTURE_SNAP_MIN && request->snap_len <= CAPTURE_SNAP_MAX &&
	       request->filter_len <= CAPTURE_FILTER_MAX && filter_valid(request);
}

/* Most filters read headers only, and then the rest of a packet need not enter the cache. */
unsigned int capture_request_reach(const struct capture_request *request)
{
	uint64_t reach = CAPTURE_SNAP_MIN;

	for (unsigned int i = 0; i < request->filter_len; i++) {
		unsigned int code = request->filter[i].code;
		uint64_t end = (uint64_t)request->filter[i].k + sizeof(uint32_t);

		if (code == (BPF_LDX | BPF_B | BPF_MSH) ||
		    (BPF_CLASS(code) == BPF_LD && BPF_MODE(code) == BPF_ABS))
			reach = MAX(reach, end);
		else if (BPF_CLASS(code) == BPF_LD && BPF_MODE(code) == BPF_IND)
			reach = MAX(reach, end + IPV4_HEADER_MAX);
		else if (BPF_CLASS(code) == BPF_LDX || code == (BPF_MISC | BPF_TAX))
			return CAPTURE_SNAP_MAX; /* the index can be anything */
	}
	return (unsigned int)MIN(reach, CAPTURE_SNAP_MAX);
}

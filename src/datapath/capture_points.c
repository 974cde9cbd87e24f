/* SPDX-License-Identifier: BSD-3-Clause */
/* Decides which bytes of a work item or a dropped buffer a capture may see. rx and tx stages. */
#include "capture_points.h"

#include "buffer.h"
#include "item.h"
#include "moonlane/state/capture.h"

static struct tap_packet frame_packet(const struct rte_mbuf *buffer, bool outbound)
{
	const uint8_t *frame = buffer_data(buffer);
	const struct ether *ether = (const void *)frame;
	unsigned int len = buffer->data_len, skip = ETHER_LEN;

	if (len < ETHER_LEN)
		return (struct tap_packet){ .data = frame, .len = len };
	if (ether->type == htons(TYPE_VLAN) && len >= ETHER_LEN + VLAN_LEN)
		skip += VLAN_LEN;
	return (struct tap_packet){ .data = frame + skip,
				    .len = len - skip,
				    .hidden = buffer->pkt_len - len,
				    .type = load16(frame + skip - sizeof(ether->type)),
				    .source_mac = ether->source,
				    .outbound = outbound };
}

COLD void tap_dealt(struct tap *tap, const struct item *item)
{
	enum tap_side side = item->job == ITEM_SEAL ? TAP_CLEAR : TAP_ENCRYPTED;

	for (unsigned int i = 0; i < item->count && tap_wants(tap, side); i++) {
		const struct item_packet *each = &item->packets[i];
		struct tap_packet packet;

		if (side == TAP_ENCRYPTED)
			packet = tap_ip_packet(each->data - each->outer_len,
					       each->outer_len + each->text_len + AEAD_TAG_LEN,
					       false);
		else if (each->len)
			packet = tap_ip_packet(each->data, each->len, true);
		else
			continue; /* a keepalive */
		tap_offer(tap, side, &packet, DROP_NONE);
	}
}

/* A bit for each packet that is authentic, and that tx is about to find fresh. */
static uint64_t opened_foresee(const struct item *item)
{
	uint64_t fresh = 0;

	for (unsigned int clone = 0; clone < item->clone_count; clone++) {
		struct wg_window window = item->open.sessions[clone]->window;

		for (unsigned int i = 0; i < item->count; i++) {
			const struct item_result *result = &item->open.results[i];

			if (result->clone == clone && !result->verdict &&
			    wg_window_accept(&window, result->counter))
				fresh |= UINT64_C(1) << i;
		}
	}
	return fresh;
}

static void opened_show(struct tap *tap, const struct item *item)
{
	for (uint64_t fresh = opened_foresee(item); fresh; fresh &= fresh - 1) {
		unsigned int i = (unsigned int)__builtin_ctzll(fresh);
		const struct item_result *result = &item->open.results[i];
		struct tap_packet packet;

		if (!result->len)
			continue;
		packet = tap_ip_packet(item->packets[i].data, result->len, false);
		packet.hop_taken = !(result->flags & RESULT_LAST_HOP);
		tap_offer(tap, TAP_CLEAR, &packet, DROP_NONE);
	}
}

static void sealed_show(struct tap *tap, const struct item *item)
{
	for (unsigned int i = 0; i < item->count; i++) {
		struct tap_packet packet = frame_packet(item->frames[i], true);

		tap_offer(tap, TAP_ENCRYPTED, &packet, DROP_NONE);
	}
}

COLD void tap_collected(struct tap *tap, const struct item *item)
{
	if (item->job == ITEM_OPEN && tap_wants(tap, TAP_CLEAR))
		opened_show(tap, item);
	else if (item->job == ITEM_SEAL && tap_wants(tap, TAP_ENCRYPTED))
		sealed_show(tap, item);
}

/*
 * A buffer does not say where in its frame it starts, since that would cost every packet a store.
 * An IP packet is known by a header that accounts for exactly its length, or by the headers of a
 * data message with nothing behind them. A wrong guess only labels the same bytes wrongly.
 */
static struct tap_packet dropped_packet(const struct rte_mbuf *buffer)
{
	const uint8_t *ip = buffer_data(buffer);
	unsigned int len = buffer->data_len, family, claimed;
	struct tap_packet packet;

	if (len < sizeof(struct ipv4))
		return frame_packet(buffer, false);
	family = ip_family(ip);
	claimed = ip_length(family, ip, UINT16_MAX);
	if (claimed < len || len < ip_header_len(family, ip) || !ip_checksum_holds(family, ip) ||
	    (claimed > len &&
	     (ip_next_header(family, ip) != IPPROTO_UDP ||
	      len != ip_header_len(family, ip) + sizeof(struct udp) + WG_DATA_HEADER_LEN)))
		return frame_packet(buffer, false);
	packet = tap_ip_packet(ip, len, false);
	packet.hidden = claimed - len;
	return packet;
}

COLD void tap_dropped(struct tap *tap, const struct rte_mbuf *buffer, enum drop reason)
{
	struct tap_packet packet = dropped_packet(buffer);

	/* These came to a tunnel's port, and get no further than this. */
	if (reason == DROP_BAD_MESSAGE || reason == DROP_UNKNOWN_SESSION ||
	    reason == DROP_KEY_EXPIRED || reason == DROP_HANDSHAKE_QUEUE_FULL)
		tap_offer(tap, TAP_ENCRYPTED, &packet, DROP_NONE);
	tap_offer(tap, TAP_DROPS, &packet, reason);
}

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Takes what control, the host and the other stages have for rx. rx stage. None of it is shed: it
 * waits in its bounded queue.
 */
#include "rx.h"

/* Why a packet that the kernel has routed into the tunnel may not enter it, or DROP_NONE. */
static enum drop host_packet_check(const struct rx *rx, unsigned int tunnel, const uint8_t *ip,
				   unsigned int len)
{
	if (READ_ONCE(rx->state->tunnels[tunnel].gated) && packet_was_forwarded(rx->routes, ip))
		return DROP_TUNNEL_DOWN;
	return state_datagram_tunnel(rx->state, ip, len) == tunnel ? DROP_LOOP : DROP_NONE;
}

/* A socket also gets broadcasts. */
static bool packet_is_for_host(const struct rx *rx, const uint8_t *ip)
{
	struct addr destination = addr_from(ip_family(ip), ip_destination(ip_family(ip), ip));

	return routes_has_address(rx->routes, &destination);
}

/* A buffer with the message's IP packet, or NULL after counting the drop. */
static struct rte_mbuf *message_buffer(struct rx *rx, const struct message *message)
{
	unsigned int len =
		message->len ? ip_length(ip_family(message->data), message->data, message->len) : 0;

	if (len)
		return buffer_new(rx->state, rx->counters, message->data, len);
	COUNT(rx->counters->drops[DROP_MALFORMED], 1);
	return NULL;
}

static void host_datagram_take(struct rx *rx, const struct message *message)
{
	struct rte_mbuf *buffer = message_buffer(rx, message);

	if (!buffer)
		return;
	buffer_meta(buffer)->from = message->ingress.ifindex;
	buffer->ol_flags = RTE_MBUF_F_RX_L4_CKSUM_GOOD;
	if (!packet_is_for_host(rx, message->data) || !rx_datagram(rx, PORT_SOCKET, buffer))
		rx_drop(rx, buffer, DROP_NOT_LISTENING);
}

static void host_packet_take(struct rx *rx, const struct message *message)
{
	struct rte_mbuf *buffer = message_buffer(rx, message);
	enum drop reason;

	if (!buffer)
		return;
	*buffer_meta(buffer) = (struct buffer_meta){ 0, (uint16_t)message->id, ORIGIN_HOST };
	reason = host_packet_check(rx, message->id, message->data, buffer->data_len);
	if (reason)
		rx_drop(rx, buffer, reason);
	else
		rx_seal(rx, buffer);
}

static void control_hint_take(struct rx *rx, const struct message *message)
{
	struct peer *peer = state_peer(rx->state, message->id);
	struct rte_mbuf *keepalive;

	if (!peer)
		return;
	if (peer->seal.holding || message->kind != MESSAGE_KEEPALIVE) {
		rx_release(rx, peer);
		return;
	}
	keepalive = buffer_new(rx->state, rx->counters, NULL, 0);
	if (keepalive) {
		*buffer_meta(keepalive) =
			(struct buffer_meta){ peer->id, peer->tunnel, ORIGIN_SELF };
		rx_seal(rx, keepalive);
	}
}

/* Serves it up to that position, at most. */
static void queue_serve(struct rx *rx, struct queue *queue, uint64_t end,
			void (*take)(struct rx *rx, const struct message *message))
{
	const struct message *message;

	for (unsigned int i = 0;
	     i < ITEM_PACKETS && queue->tail < end && !rx_source_is_full(rx, rx->source); i++) {
		message = queue_peek(queue);
		if (!message)
			break;
		take(rx, message);
		queue_pop(queue);
	}
}

static void hairpin_serve(struct rx *rx)
{
	struct rte_mbuf *buffers[ITEM_PACKETS];
	unsigned int count = 0;

	rx_deal(rx);
	if (!rx_source_is_full(rx, rx->source))
		count = pipe_pop_burst(&rx->pipeline->hairpin, buffers, ITEM_PACKETS);
	buffers_prefetch(buffers, count);
	rx_seal_burst(rx, buffers, count);
}

/* What the inbound lane has left to the kernel must not overtake what it handed over before. */
static void host_packets_serve(struct rx *rx)
{
	const struct pipe *hairpin = &rx->pipeline->hairpin;
	const struct pipe *crossing = &rx->pipeline->lanes[LANE_OUT].to_rx;
	struct queue *queue = &rx->state->queues[HOST_TO_RX];

	if (queue->tail >= rx->host_end) {
		rx->host_end = ACQUIRE(queue->head);
		rx->hairpin_mark = pipe_mark(hairpin);
		rx->crossing_mark = pipe_mark(crossing);
	}
	if (pipe_is_past(hairpin, rx->hairpin_mark) && pipe_is_past(crossing, rx->crossing_mark))
		queue_serve(rx, queue, rx->host_end, host_packet_take);
}

static void outbound_serve(struct rx *rx)
{
	queue_serve(rx, &rx->state->queues[CONTROL_TO_RX], UINT64_MAX, control_hint_take);
	hairpin_serve(rx);
	host_packets_serve(rx);
}

static bool queues_wait(const struct rx *rx)
{
	const struct queue *queues = rx->state->queues;

	if (rx->lane == LANE_IN)
		return queue_backlog(&queues[HOST_TO_RX_DATAGRAMS]);
	return queue_backlog(&queues[CONTROL_TO_RX]) || queue_backlog(&queues[HOST_TO_RX]) ||
	       pipe_count(&rx->pipeline->hairpin);
}

bool rx_internal_poll(struct rx *rx, bool has_room)
{
	if (LIKELY(!queues_wait(rx)))
		return false;
	if (!rx_queue_enter(rx, &rx->internal_source, has_room))
		return true;
	if (rx->lane == LANE_OUT)
		outbound_serve(rx);
	else
		queue_serve(rx, &rx->state->queues[HOST_TO_RX_DATAGRAMS], UINT64_MAX,
			    host_datagram_take);
	rx_deal(rx);
	return true;
}

bool rx_crossed_poll(struct rx *rx, bool has_room)
{
	const struct pipe *pipe = &rx->pipeline->lanes[rx->lane].to_rx;
	struct rte_mbuf *frames[ITEM_PACKETS];
	unsigned int count;

	if (LIKELY(!pipe_count(pipe)))
		return false;
	if (!rx_queue_enter(rx, &rx->crossing_source, has_room))
		return true;
	count = pipe_pop_burst(pipe, frames, ITEM_PACKETS);
	rx->crossed_before -= MIN(rx->crossed_before, count);
	COUNT(rx->counters->packets, count);
	buffers_prefetch(frames, count);
	for (unsigned int i = 0, run; i < count; i += run) {
		for (run = 1; i + run < count && frames[i + run]->port == frames[i]->port;)
			run++;
		if (frames[i]->port == PORT_TO_SEAL)
			rx_seal_burst(rx, frames + i, run);
		else
			rx_port_burst(rx, &rx->state->ports[frames[i]->port], frames + i, run);
	}
	rx_deal(rx);
	return true;
}

/* Takes far more than a port can add in a turn, so that the queue runs empty. */
void rx_deferred_serve(struct rx *rx)
{
	const struct message *message;

	rx_queue_enter(rx, &rx->internal_source, true);
	for (unsigned int i = 0; i < PIPELINE_FULL && !rx_source_is_full(rx, rx->source) &&
				 (message = detour_next(&rx->detour, rx->state));
	     i++) {
		rx_resume(rx, message);
		queue_pop(rx->detour.deferred);
	}
	rx_deal(rx);
}

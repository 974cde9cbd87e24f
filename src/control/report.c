/* SPDX-License-Identifier: BSD-3-Clause */
/* Describes the running gateway as JSON. Control thread. */
#include <jansson.h>

#include <rte_cycles.h>
#include <rte_mempool.h>

#include "moonlane/aead.h"
#include "moonlane/clock.h"
#include "moonlane/key.h"
#include "plane.h"

void report_sample(struct control *control)
{
	uint64_t now = rte_rdtsc(), span = now - control->load_sampled;

	if (span < rte_get_tsc_hz() * 9 / 10)
		return;
	for (unsigned int i = 0; i < control->state->stage_count; i++) {
		struct load_sample *sample = &control->loads[i];
		uint64_t cycles = PEEK(control->state->stages[i].cycles);

		sample->load = MIN((double)(cycles - sample->cycles) / (double)span, 1.0);
		sample->cycles = cycles;
	}
	control->load_sampled = now;
}

static json_t *port_report(const struct control *control, unsigned int id)
{
	static const char *const roles[] = {
		[ROLE_LAN] = "lan", [ROLE_WAN] = "wan", [ROLE_BOTH] = "both"
	};
	const struct counters *rx = &control->state->stages[STAGE_RX];
	const struct counters *tx = &control->state->stages[STAGE_TX];
	const struct config_port *port = &control->config->ports[id];

	return json_pack("{ss ss ss sb sI sI sI sI sI}", "name", port->name, "role",
			 roles[port->role], "device", port->device, "link",
			 control->devices[id].link_up, "rx_packets",
			 (json_int_t)PEEK(rx->ports[id].packets), "rx_bytes",
			 (json_int_t)PEEK(rx->ports[id].bytes), "tx_packets",
			 (json_int_t)PEEK(tx->ports[id].packets), "tx_bytes",
			 (json_int_t)PEEK(tx->ports[id].bytes), "rx_missed",
			 (json_int_t)control->devices[id].rx_missed);
}

static json_t *peer_report(const struct control_peer *peer, uint64_t wall)
{
	const struct prefix_list *allowed = &peer->config->allowed_ips;
	const struct endpoint *endpoint = &peer->endpoint.remote;
	uint64_t handshake = peer->shared.wg.last_handshake;
	const struct peer *shared = &peer->shared;
	json_t *prefixes = json_array();

	for (size_t i = 0; i < allowed->count; i++)
		json_array_append_new(prefixes, json_string(prefix_text(&allowed->items[i]).text));
	return json_pack(
		"{ss ss ss? so so sI sI sI sI sI si}", "name", peer->config->name, "public_key",
		key_text(peer->config->public_key).text, "endpoint",
		endpoint->addr.family ? endpoint_text(endpoint).text : NULL, "allowed_ips",
		prefixes, "handshake_age",
		handshake ? json_integer((json_int_t)((wall - MIN(wall, handshake)) / SECOND))
			  : json_null(),
		"handshakes", (json_int_t)peer->handshakes, "rx_packets",
		(json_int_t)PEEK(shared->tx.packets), "rx_bytes",
		(json_int_t)PEEK(shared->tx.bytes), "tx_packets",
		(json_int_t)PEEK(shared->rx.packets), "tx_bytes",
		(json_int_t)PEEK(shared->rx.bytes), "mtu", shared->mtu);
}

static json_t *tunnel_report(const struct control_tunnel *tunnel)
{
	json_t *peers = json_array();
	uint64_t wall = clock_wall();

	for (struct control_peer **peer = tunnel->peers; *peer; peer++)
		json_array_append_new(peers, peer_report(*peer, wall));
	return json_pack("{ss ss si si so}", "name", tunnel->config->name, "public_key",
			 key_text(tunnel->device.public_key).text, "listen_port",
			 tunnel->listen_port, "mtu", tunnel->config->mtu, "peers", peers);
}

static json_t *stage_report(const struct control *control, unsigned int stage)
{
	json_t *name = stage < STAGE_WORKER ? json_string(stage == STAGE_RX ? "rx" : "tx")
					    : json_sprintf("worker%u", stage - STAGE_WORKER);

	return json_pack("{so si sf sI}", "name", name, "cpu", control->state->stage_cpus[stage],
			 "load", control->loads[stage].load, "packets",
			 (json_int_t)PEEK(control->state->stages[stage].packets));
}

static json_t *buffers_report(const struct state *state)
{
	return json_pack("{si si sI}", "total", state->pool->size + state->long_pool->size, "free",
			 rte_mempool_avail_count(state->pool) +
				 rte_mempool_avail_count(state->long_pool),
			 "held",
			 (json_int_t)PEEK(state->stages[STAGE_RX].held) +
				 (json_int_t)PEEK(state->stages[STAGE_TX].held));
}

char *report_text(struct control *control)
{
	json_t *ports = json_array(), *tunnels = json_array(), *stages = json_array();
	json_t *drops = json_object(), *report;
	const struct state *state = control->state;
	char *text;

	for (unsigned int id = 0; id < state->port_count; id++)
		json_array_append_new(ports, port_report(control, id));
	for (unsigned int id = 0; id < TUNNELS_MAX; id++)
		if (control->tunnels[id])
			json_array_append_new(tunnels, tunnel_report(control->tunnels[id]));
	for (unsigned int stage = 0; stage < state->stage_count; stage++)
		json_array_append_new(stages, stage_report(control, stage));
	for (enum drop reason = DROP_NONE + 1; reason < DROP_COUNT; reason++)
		json_object_set_new(drops, drop_name(reason),
				    json_integer((json_int_t)state_drops(state, reason)));
	report = json_pack("{ss ss ss so so so so so}", "version", MOONLANE_VERSION, "mode",
			   control->config->mode == MODE_SINGLE ? "single" : "pipeline", "engine",
			   state->engine->name, "ports", ports, "tunnels", tunnels, "drops", drops,
			   "stages", stages, "buffers", buffers_report(state));
	text = json_dumps(report, JSON_COMPACT | JSON_REAL_PRECISION(3));
	json_decref(report);
	return text;
}

/* SPDX-License-Identifier: BSD-3-Clause */
/* Describes the running gateway as JSON. Control thread. */
#include "report.h"

#include <stdlib.h>

#include <rte_cycles.h>
#include <rte_mempool.h>

#include "moonlane/crypto/aead.h"
#include "moonlane/filter/filter.h"
#include "moonlane/host/host.h"
#include "moonlane/util/array.h"
#include "moonlane/util/clock.h"
#include "moonlane/util/key.h"

static void load_update(struct load_sample *sample, uint64_t busy, double span)
{
	sample->load = MIN((double)(busy - sample->busy) / span, 1.0);
	sample->busy = busy;
}

void report_sample(struct control *control)
{
	uint64_t now = rte_rdtsc();
	double cycles = (double)(now - control->load_sampled);
	double nanoseconds = cycles / (double)rte_get_tsc_hz() * (double)SECOND;

	if (nanoseconds < 0.9 * (double)SECOND)
		return;
	for (unsigned int i = 0; i < control->state->stage_count; i++)
		load_update(&control->loads[i], READ_ONCE(control->state->stages[i].cycles),
			    cycles);
	load_update(&control->host_load, host_cpu_time(control->host), nanoseconds);
	load_update(&control->control_load, clock_read(CLOCK_THREAD_CPUTIME_ID), nanoseconds);
	control->load_sampled = now;
}

json_t *report_string(const char *text)
{
	json_t *string = json_string(text);
	bool utf8 = string;
	char *copy = strdup(text);

	json_decref(string);
	for (uint8_t *c = (uint8_t *)copy; c && *c; c++) {
		if (c[0] == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0) /* the second set of controls */
			c[0] = c[1] = '?';
		if ((*c < ' ' && *c != '\n') || *c == 0x7f || (*c > 0x7f && !utf8))
			*c = '?';
	}
	string = json_string(copy);
	free(copy);
	return string;
}

struct text {
	char *bytes;
	size_t len, capacity;
	bool failed; /* jansson goes on after failing to write a key */
};

static int text_append(const char *bytes, size_t len, void *context)
{
	struct text *text = context;

	while (!text->failed && text->len + len >= text->capacity)
		text->failed = !array_grow((void **)&text->bytes, &text->capacity, 1);
	if (text->failed)
		return -1;
	memcpy(text->bytes + text->len, bytes, len);
	text->len += len;
	text->bytes[text->len] = '\0';
	return 0;
}

char *report_finish(json_t *object)
{
	struct text text = { 0 };
	int error = json_dump_callback(object, text_append, &text,
				       JSON_COMPACT | JSON_REAL_PRECISION(3));

	json_decref(object);
	if (!error && !text.failed)
		return text.bytes;
	free(text.bytes);
	return NULL;
}

static json_t *port_report(const struct control *control, unsigned int id)
{
	static const char *const roles[] = {
		[ROLE_LAN] = "lan", [ROLE_WAN] = "wan", [ROLE_BOTH] = "both"
	};
	const struct counters *rx = &control->state->stages[STAGE_RX];
	const struct counters *tx = &control->state->stages[STAGE_TX];
	const struct config_port *port = &control->config->ports[id];
	const struct device_report *device = &control->devices[id];
	char name[64];

	/* Without a vdev's arguments, which may hold a secret. */
	snprintf(name, sizeof(name), "%.*s", (int)strcspn(port->device, ","), port->device);
	return json_pack("{ss ss so sb so sI sI sI sI sI sI sI}", "name", port->name, "role",
			 roles[port->role], "device", report_string(name), "link", device->link_up,
			 "speed_mbps", device->mbps ? json_integer(device->mbps) : json_null(),
			 "rx_packets", (json_int_t)READ_ONCE(rx->ports[id].packets), "rx_bytes",
			 (json_int_t)READ_ONCE(rx->ports[id].bytes), "tx_packets",
			 (json_int_t)READ_ONCE(tx->ports[id].packets), "tx_bytes",
			 (json_int_t)READ_ONCE(tx->ports[id].bytes), "rx_missed",
			 (json_int_t)device->rx_missed, "rx_errors", (json_int_t)device->rx_errors,
			 "tx_errors", (json_int_t)device->tx_errors);
}

static json_t *rules_report(const struct filter *filter)
{
	json_t *rules = json_array();

	for (size_t i = 0; filter && i < filter->rules->count; i++)
		json_array_append_new(
			rules, json_pack("{ss sI}", "rule", filter->rules->items[i].text, "packets",
					 (json_int_t)READ_ONCE(filter->counters[i]->packets)));
	return rules;
}

static json_t *peer_report(const struct control_peer *peer, uint64_t wall, bool in_full)
{
	const struct prefix_list *allowed = &peer->config->allowed_ips;
	const struct endpoint *endpoint = &peer->endpoint.remote;
	uint64_t handshake = peer->shared.wg.last_handshake;
	const struct peer *shared = &peer->shared;
	json_t *prefixes = in_full ? json_array() : NULL;

	for (size_t i = 0; prefixes && i < allowed->count; i++)
		json_array_append_new(prefixes, json_string(prefix_text(&allowed->items[i]).text));
	return json_pack(
		"{ss ss ss? so* so sI sI sI sI sI si si sb so*}", "name", peer->config->name,
		"public_key", key_text(peer->config->public_key).text, "endpoint",
		endpoint->addr.family ? endpoint_text(endpoint).text : NULL, "allowed_ips",
		prefixes, "handshake_age",
		handshake ? json_integer((json_int_t)((wall - MIN(wall, handshake)) / SECOND))
			  : json_null(),
		"handshakes", (json_int_t)peer->handshakes, "rx_packets",
		(json_int_t)READ_ONCE(shared->open.packets), "rx_bytes",
		(json_int_t)READ_ONCE(shared->open.bytes), "tx_packets",
		(json_int_t)READ_ONCE(shared->seal.packets), "tx_bytes",
		(json_int_t)READ_ONCE(shared->seal.bytes), "mtu", shared->mtu,
		"persistent_keepalive", peer->config->persistent_keepalive, "up", peer->up,
		"filter", in_full ? rules_report(filter_own(shared->filter)) : NULL);
}

static json_t *tunnel_report(const struct control_tunnel *tunnel, bool in_full)
{
	json_t *peers = json_array();
	uint64_t wall = clock_wall();

	for (struct control_peer **peer = tunnel->peers; *peer; peer++)
		json_array_append_new(peers, peer_report(*peer, wall, in_full));
	return json_pack("{ss ss si si sb so* so}", "name", tunnel->config->name, "public_key",
			 key_text(tunnel->device.public_key).text, "listen_port",
			 tunnel->listen_port, "mtu", tunnel->config->mtu, "active",
			 tunnel->listening, "filter", in_full ? rules_report(tunnel->filter) : NULL,
			 "peers", peers);
}

static json_t *stage_report(const struct control *control, unsigned int stage)
{
	return json_pack("{ss si sf sI}", "name", stage_name(stage).text, "cpu",
			 control->state->stage_cpus[stage], "load", control->loads[stage].load,
			 "packets", (json_int_t)READ_ONCE(control->state->stages[stage].packets));
}

static json_t *buffers_report(const struct state *state)
{
	return json_pack("{si si sI}", "total", state->pool->size + state->long_pool->size, "free",
			 rte_mempool_avail_count(state->pool) +
				 rte_mempool_avail_count(state->long_pool),
			 "held",
			 (json_int_t)READ_ONCE(state->stages[STAGE_RX].held) +
				 (json_int_t)READ_ONCE(state->stages[STAGE_TX].held));
}

static void guard_report(void *guards, const struct prefix *prefix)
{
	json_array_append_new(guards, json_string(prefix_text(prefix).text));
}

char *report_text(struct control *control, bool in_full)
{
	json_t *ports = json_array(), *tunnels = json_array(), *stages = json_array();
	json_t *drops = json_object(), *guards = in_full ? json_array() : NULL;
	const struct state *state = control->state;

	for (unsigned int id = 0; id < state->port_count; id++)
		json_array_append_new(ports, port_report(control, id));
	for (unsigned int id = 0; id < TUNNELS_MAX; id++)
		if (control->tunnels[id])
			json_array_append_new(tunnels,
					      tunnel_report(control->tunnels[id], in_full));
	if (guards)
		kernel_list_removed(control->kernel, guard_report, guards);
	for (unsigned int stage = 0; stage < state->stage_count; stage++)
		json_array_append_new(stages, stage_report(control, stage));
	for (enum drop reason = DROP_NONE + 1; reason < DROP_COUNT; reason++)
		json_object_set_new(drops, drop_name(reason),
				    json_integer((json_int_t)state_drops(state, reason)));
	return report_finish(json_pack(
		"{ss ss ss ss? so so so so s{sf sI} s{sf} so so*}", "version", MOONLANE_VERSION,
		"mode", control->config->mode == MODE_SINGLE ? "single" : "pipeline", "engine",
		state->engine->name, "problem",
		control->health.problem[0] ? control->health.problem : NULL, "ports", ports,
		"tunnels", tunnels, "drops", drops, "stages", stages, "host", "load",
		control->host_load.load, "packets", (json_int_t)READ_ONCE(state->host.packets),
		"control", "load", control->control_load.load, "buffers", buffers_report(state),
		"guards", guards));
}

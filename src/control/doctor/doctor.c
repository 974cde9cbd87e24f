/* SPDX-License-Identifier: BSD-3-Clause */
/* Goes over ports, tunnels and peers for `moonlane doctor`. Control thread. */
#include "doctor.h"

#include <inttypes.h>

#include "diagnosis.h"
#include "moonlane/util/clock.h"
#include "moonlane/util/json.h"
#include "moonlane/util/key.h"
#include "moonlane/util/word.h"

#define REFUSAL_LIFE (30 * SECOND)   /* long enough to send one ping, and then ask */
#define SNUB_LIFE (10 * 60 * SECOND) /* long enough to ask why a failover was slow */

struct census {
	unsigned int found, up, idle;
};

static void source_check(struct visit *visit, const struct control_peer *peer)
{
	const struct state *state = peer->registry->state;
	uint64_t when = READ_ONCE(peer->shared.refusal.when);
	const struct control_peer *owner;
	enum gravity gravity;
	struct addr source;

	if (!when || visit->now > when + REFUSAL_LIFE)
		return;
	if (!peer_refusal_read(&peer->shared, &source)) {
		visit->unsettled = true;
		return;
	}
	owner = control_peer_of(
		state->peers[state_allowed(state, peer->tunnel->id, source.family, source.bytes)]);
	if (owner == peer)
		return;
	/* Hosts send from link-local addresses unasked, and mostly nobody misses those packets. */
	gravity =
		ip_address_routable(source.family, source.bytes) ? GRAVITY_FAULT : GRAVITY_WARNING;
	visit_tell(visit, gravity,
		   "sends from %s, which is outside its AllowedIPs%s%s\n"
		   "Add that network to its AllowedIPs here, or stop routing it into the tunnel "
		   "there.",
		   addr_text(&source).text, owner ? " and belongs to peer " : "",
		   owner ? owner->config->name : "");
}

static void snub_check(struct visit *visit, const struct evidence *evidence)
{
	char lead[64] = "";

	if (!evidence->snubbed || visit->now > evidence->snubbed + SNUB_LIFE)
		return;
	if (evidence->clock_lead)
		snprintf(lead, sizeof(lead), "; its clock is %" PRId64 " s ahead of ours",
			 evidence->clock_lead);
	visit_tell(
		visit, GRAVITY_WARNING,
		"ignored our calls, and came up only by calling us: it probably refuses our "
		"timestamps%s\n"
		"Synchronise the clocks of all gateways with this key, or failovers will be slow.",
		lead);
}

static void delay_check(struct visit *visit, const struct evidence *evidence)
{
	if (evidence->relented && visit->now <= evidence->relented + SNUB_LIFE)
		visit_tell(
			visit, GRAVITY_WARNING,
			"answered late, %" PRIu64 " s ago, though it sent data all along: it "
			"probably refused our timestamps\n"
			"Synchronise the clocks of all gateways with this key, or failovers will "
			"be slow. If they agree, a packet was lost.",
			(visit->now - evidence->relented) / SECOND);
}

static unsigned int mss_of(unsigned int family, unsigned int mtu)
{
	return mtu - family_header_len(family) - TCP_MIN_LEN;
}

static void mtu_check(struct visit *visit, const struct control_peer *peer)
{
	const struct path *path = peer->shared.path;

	if (!path)
		return;
	if (visit->detailed || peer->learned_mtu || path->fit != peer->tunnel->config->mtu)
		visit_tell(visit, GRAVITY_NOTE,
			   "MTU %u, TCP MSS at most %u (IPv6: %u); the outer path takes %u, %s %s",
			   path->mtu, mss_of(AF_INET, path->fit), mss_of(AF_INET6, path->fit),
			   peer->learned_mtu ? peer->learned_mtu : peer->way.mtu,
			   peer->learned_mtu ? "learned by ICMP on" : "by the route on",
			   peer->registry->config->ports[path->port].name);
	if (path->fit < path->mtu)
		visit_tell(visit, GRAVITY_WARNING,
			   "packets over %u bytes leave in outer fragments, which many networks "
			   "drop\nIf big packets hang, set its MTU to %u, or widen the path.",
			   path->fit, path->fit);
}

static void peer_visit(struct visit *visit, struct control_peer *peer, struct census *census)
{
	bool has_session = peer_has_session(peer, visit->now);

	visit->peer = peer;
	if (!diagnosis_find(visit, peer)) {
		*(has_session ? &census->up : &census->idle) += 1;
		if (visit->detailed)
			visit_tell(visit, GRAVITY_NOTE,
				   "%s at %s; last handshake %" PRIu64 " s ago",
				   has_session ? "up" : "idle",
				   endpoint_text(&peer->endpoint.remote).text,
				   (visit->now - peer->evidence.completed) / SECOND);
		snub_check(visit, &peer->evidence);
		delay_check(visit, &peer->evidence);
	}
	source_check(visit, peer);
	mtu_check(visit, peer);
	visit->peer = NULL;
}

static void suspects_gather(struct visit *visit, const struct control_tunnel *tunnel)
{
	visit->suspect_count = 0;
	for (size_t i = 0; i < STRANGERS_MAX; i++) {
		const struct stranger *stranger = &tunnel->strangers[i];
		struct suspect suspect = { .stranger = stranger };

		if (!evidence_fresh(stranger->last, visit->now) ||
		    (stranger->verdict == WG_UNKNOWN_KEY && tunnel_peer(tunnel, stranger->key)))
			continue;
		for (struct control_peer **peer = tunnel->peers; *peer; peer++)
			suspect.placed |=
				addr_equal(&(*peer)->endpoint.remote.addr, &stranger->source.addr);
		visit->suspects[visit->suspect_count++] = suspect;
	}
}

/* Anyone can send a wrong mac1. Only who knows our key can get as far as an unknown one. */
static void suspects_tell(struct visit *visit)
{
	for (unsigned int i = 0; i < visit->suspect_count; i++) {
		struct suspect *suspect = &visit->suspects[i];
		bool grave = suspect->stranger->verdict == WG_UNKNOWN_KEY && !visit->detailed;

		if (!suspect->told && !(visit->detailed && suspect->placed))
			suspect_tell(visit, grave ? GRAVITY_FAULT : GRAVITY_WARNING, suspect);
	}
}

static bool peer_is_named(const struct control_peer *peer, const char *name)
{
	const char *tunnel = peer->tunnel->config->name;
	size_t len = strlen(tunnel);

	return strcmp(name, peer->config->name) == 0 ||
	       (strncmp(name, tunnel, len) == 0 && name[len] == '/' &&
		strcmp(name + len + 1, peer->config->name) == 0) ||
	       (strlen(name) == KEY_TEXT_LEN &&
		strcmp(name, key_text(peer->config->public_key).text) == 0);
}

static void tunnel_visit(struct visit *visit, const struct control_tunnel *tunnel, const char *name,
			 struct census *census)
{
	unsigned int before = census->found, mtu = tunnel->config->mtu;

	visit->tunnel = tunnel;
	suspects_gather(visit, tunnel);
	for (struct control_peer **peer = tunnel->peers; *peer; peer++) {
		if (name && !peer_is_named(*peer, name))
			continue;
		census->found++;
		if (tunnel->listening)
			peer_visit(visit, *peer, census);
	}
	if (name && census->found == before)
		return;
	suspects_tell(visit);
	if (!tunnel->listening)
		visit_tell(visit, GRAVITY_WARNING,
			   "standing by, with all peers down, as the host lacks its ListenAddress "
			   "%s\nThat is right on a standby. Otherwise check keepalived, or correct "
			   "the address.",
			   addr_text(&tunnel->config->listen_address).text);
	else if (!name)
		visit_tell(visit, GRAVITY_NOTE, "MTU %u, TCP MSS at most %u (IPv6: %u)", mtu,
			   mss_of(AF_INET, mtu), mss_of(AF_INET6, mtu));
}

static void removed_tell(void *visit, const struct prefix *prefix)
{
	visit_tell(visit, GRAVITY_WARNING,
		   "%s is in no tunnel any more, and its guard drops what would leave in clear\n"
		   "Give it a peer or a route, or let it go with `moonlane reload --release`.",
		   prefix_text(prefix).text);
}

static void rival_tell(void *visit, const struct kernel_rival *rival)
{
	visit_tell(visit, GRAVITY_WARNING,
		   "%s leaves by %s in clear, although it lies in %s of %s\n"
		   "Unless that is meant, delete its route; a DHCP server may have sent it.",
		   prefix_text(rival->route).text, rival->port, prefix_text(rival->claimed).text,
		   rival->tunnel);
}

static void host_visit(struct visit *visit, const struct registry *registry)
{
	const char *down = kernel_link_down(registry->kernel);
	const struct config *config = registry->config;

	if (config->restart_count)
		visit_tell(
			visit, GRAVITY_WARNING,
			"%s%s, and the daemon runs as before\nRestart it, or undo that and reload.",
			config->restart_reason, config->restart_count > 1 ? ", among others" : "");
	if (kernel_is_damaged(registry->kernel))
		visit_tell(visit, GRAVITY_FAULT,
			   "a route, rule, address or guard is missing, and cannot be restored\n"
			   "The daemon's log has the kernel's reason.");
	if (down)
		visit_tell(visit, GRAVITY_FAULT,
			   "the interface %s is set down\nRun `ip link set %s up`.", down, down);
	kernel_list_removed(registry->kernel, removed_tell, visit);
	kernel_list_rivals(registry->kernel, rival_tell, visit);
}

static void gateway_visit(struct visit *visit, const struct registry *registry,
			  const struct health *health)
{
	const struct state *state = registry->state;

	visit->tunnel = NULL;
	if (health->stall[0])
		visit_tell(visit, GRAVITY_FAULT,
			   "the data path is stalled: %s\n"
			   "See what else runs on its Cores, and restart the daemon.",
			   health->stall);
	for (unsigned int id = 0; id < state->port_count; id++)
		if (!registry->devices->ports[id].link_up)
			visit_tell(visit, GRAVITY_FAULT,
				   "the link of %s is down\n"
				   "Check the cable, the transceiver and the switch port of %s.",
				   registry->config->ports[id].name,
				   registry->config->ports[id].device);
	visit_tell(visit, GRAVITY_NOTE,
		   "dropped for their size since the start: too_big %" PRIu64
		   ", frame_too_long %" PRIu64 ", reassembly %" PRIu64,
		   state_drops(state, DROP_TOO_BIG), state_drops(state, DROP_FRAME_TOO_LONG),
		   state_drops(state, DROP_REASSEMBLY));
	if (state_drops(state, DROP_FILTERED) || state_drops(state, DROP_UNFILTERABLE))
		visit_tell(visit, GRAVITY_NOTE,
			   "dropped by Filter rules since the start: filtered %" PRIu64
			   ", unfilterable %" PRIu64 "\n"
			   "`moonlane show` has each rule's count.",
			   state_drops(state, DROP_FILTERED),
			   state_drops(state, DROP_UNFILTERABLE));
}

static json_t *name_refuse(const struct registry *registry, const char *name)
{
	struct word_guess guess = { .typed = name };

	for (size_t id = 0; id < TUNNELS_MAX; id++)
		for (size_t i = 0; registry->tunnels[id] && registry->tunnels[id]->peers[i]; i++)
			word_offer(&guess, registry->tunnels[id]->peers[i]->config->name);
	if (guess.nearest)
		return json_sprintf("the daemon has no such peer; did you mean '%s'?",
				    guess.nearest);
	return json_string("the daemon has no such peer; `moonlane show` lists them");
}

char *doctor_text(const struct registry *registry, const struct health *health, const char *name)
{
	struct visit visit = { .now = clock_boot(), .findings = json_array(), .detailed = name };
	struct census census = { 0 };
	json_t *answer;

	for (size_t id = 0; id < TUNNELS_MAX; id++)
		if (registry->tunnels[id])
			tunnel_visit(&visit, registry->tunnels[id], name, &census);
	gateway_visit(&visit, registry, health);
	host_visit(&visit, registry);
	answer = json_pack("{so sb si si si si si si}", "findings", visit.findings, "unsettled",
			   visit.unsettled, "faults", visit.counts[GRAVITY_FAULT], "warnings",
			   visit.counts[GRAVITY_WARNING], "notes", visit.counts[GRAVITY_NOTE], "up",
			   census.up, "idle", census.idle, "down",
			   census.found - census.up - census.idle);
	if (name && !census.found)
		json_object_set_new(answer, "error", name_refuse(registry, name));
	return json_text(answer);
}

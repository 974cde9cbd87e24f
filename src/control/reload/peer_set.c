/* SPDX-License-Identifier: BSD-3-Clause */
/* Changes the peers of one tunnel, and leaves alone all that need not change. Control thread. */
#include "peer_set.h"

#include <errno.h>
#include <search.h>
#include <sodium.h>
#include <stdlib.h>

#include "moonlane/filter/filter.h"
#include "moonlane/util/clock.h"
#include "moonlane/util/secret.h"

static struct control_peer *peer_new(struct control_tunnel *tunnel, const uint8_t key[WG_KEY_LEN])
{
	struct registry *registry = tunnel->registry;
	struct control_peer *peer;
	unsigned int slot;

	if (!registry->free_slot_count && registry->slot_limit == PEER_SLOTS)
		return NULL;
	peer = secret_alloc(sizeof(*peer));
	if (!peer)
		return NULL;
	slot = registry->free_slot_count ? registry->free_slots[--registry->free_slot_count]
					 : registry->slot_limit++;
	peer->shared.id = (uint32_t)registry->peer_serial++ * PEER_SLOTS + slot;
	peer->shared.tunnel = (uint16_t)tunnel->id;
	peer->tunnel = tunnel;
	peer->registry = registry;
	memcpy(peer->shared.wg.public_key, key, WG_KEY_LEN);
	return peer;
}

/*
 * Runs after the grace period. Until then an old AllowedIPs table may still lead to the slot, so
 * the slot is reused only now.
 */
static void peer_free(void *block)
{
	struct control_peer *peer = block;
	struct registry *registry = peer->registry;

	registry->free_slots[registry->free_slot_count++] = (uint16_t)peer_slot(peer->shared.id);
	free(peer->shared.path);
	/* Until here, tx might have had packets of this peer to filter. */
	if (peer->shared.filter)
		COUNT(registry->state->filtered_peers, -1);
	filter_release(peer->shared.filter);
	sodium_memzero(peer, sizeof(*peer));
	free(peer);
}

static void peer_remove(struct control_peer *peer)
{
	peer->registry->departed_timestamp =
		MAX(peer->registry->departed_timestamp, peer->shared.wg.last_timestamp);
	PUBLISH(peer->registry->state->peers[peer_slot(peer->shared.id)], NULL);
	PUBLISH(peer->shared.session, NULL);
	peer_count_endpoint(peer, -1);
	wg_peer_wipe(&peer->shared.wg);
	retire(peer->registry->retirement, peer, peer_free);
}

/* An endpoint that the peer has taught us stands until the configured one is edited. */
static void endpoint_configure(struct control_peer *peer)
{
	const struct config_peer *config = peer->config;

	peer->lookup.due = config->endpoint_name ? clock_boot() : 0;
	peer->lookup.failures = 0;
	WRITE_ONCE(peer->shared.expected, config->endpoint_name != NULL);
	peer->lookup.overrides = config->endpoint_name && peer->up;
	if (config->endpoint.addr.family &&
	    !endpoint_equal(&config->endpoint, &peer->endpoint.remote)) {
		peer_move(peer, &(struct peer_source){ .remote = config->endpoint }, clock_boot());
		/*
		 * A pending initiation to the old endpoint would delay the first to the new one by
		 * 5 s.
		 */
		if (!peer->shared.session)
			peer_restart(peer);
	}
	peer->call_wanted |= !peer->shared.session;
}

/* Keys the peer anew, but keeps both ends' timestamps, since our key may be changed back. */
static void peer_key(struct control_peer *peer)
{
	struct wg_peer *wg = &peer->shared.wg;
	uint8_t theirs[WG_TIMESTAMP_LEN];
	bool restored = wg->handshake.timestamp_restored;
	uint64_t ours = wg->last_timestamp;

	memcpy(theirs, wg->handshake.newest_timestamp, sizeof(theirs));
	if (wg_peer_init(wg, &peer->tunnel->device, peer->config->public_key) != 0)
		log_peer(LOG_WARNING, peer, "has a PublicKey that can never be used: replace it");
	wg_peer_reset(wg); /* so that traffic under the old key is not counted */
	memcpy(wg->handshake.newest_timestamp, theirs, sizeof(theirs));
	wg->handshake.timestamp_restored = restored;
	wg->last_timestamp = ours;
}

static void peer_configure(struct control_peer *peer, const struct config_peer *config,
			   bool rekeyed)
{
	const struct config_peer *old = peer->config;
	struct wg_peer *wg = &peer->shared.wg;

	peer->config = config;
	if (old && rekeyed)
		peer_restart(peer);
	if (!old || rekeyed)
		peer_key(peer);
	memcpy(wg->preshared_key, config->preshared_key, WG_KEY_LEN);
	wg->persistent_keepalive = (uint16_t)config->persistent_keepalive;
	if (!old || config->endpoint_insisted || !config_endpoints_equal(old, config))
		endpoint_configure(peer);
	path_refresh(peer);
	PUBLISH(peer->registry->state->peers[peer_slot(peer->shared.id)], &peer->shared);
}

static bool table_holds(const struct peer_set *set, const struct config_tunnel *old)
{
	const struct config_tunnel *config = set->config;
	const struct prefix_list none = { 0 };

	if (!old || config_prefix_count(old) != config_prefix_count(config))
		return false;
	for (size_t i = 0; i < config->peer_count; i++) {
		const struct config_peer *was = set->peers[i]->config;

		if (!prefixes_equal(was ? &was->allowed_ips : &none, &config->peers[i].allowed_ips))
			return false;
	}
	return true;
}

static int table_prepare(struct peer_set *set)
{
	const struct config_tunnel *config = set->config;
	struct prefix_entry *entries = calloc(config_prefix_count(config) + 1, sizeof(*entries));
	size_t count = 0;

	if (!entries)
		return -ENOMEM;
	for (size_t i = 0; i < config->peer_count; i++) {
		const struct prefix_list *list = &config->peers[i].allowed_ips;
		unsigned int slot = peer_slot(set->peers[i]->shared.id);

		for (size_t k = 0; k < list->count; k++)
			entries[count++] = (struct prefix_entry){ list->items[k], slot };
	}
	set->allowed = prefix_table_build(entries, count);
	free(entries);
	return set->allowed ? 0 : -ENOMEM;
}

static bool filters_prepare(struct peer_set *set, const struct control_tunnel *tunnel)
{
	const struct config_tunnel *config = set->config;

	set->filters = calloc(config->peer_count + 1, sizeof(*set->filters));
	if (!set->filters || !filter_of_tunnel(&set->filter, config->rules, tunnel->filter))
		return false;
	for (size_t i = 0; i < config->peer_count; i++)
		if (!filter_of_peer(&set->filters[i], config->peers[i].rules,
				    set->peers[i]->shared.filter, set->filter))
			return false;
	return true;
}

int peer_set_prepare(struct peer_set *set, struct control_tunnel *tunnel,
		     const struct config_tunnel *config)
{
	set->config = config;
	set->peers = (struct control_peer **)calloc(config->peer_count + 1, sizeof(void *));
	if (!set->peers)
		return -ENOMEM;
	for (size_t i = 0; i < config->peer_count; i++) {
		const uint8_t *key = config->peers[i].public_key;
		struct control_peer *peer = tunnel_peer(tunnel, key);

		set->peers[i] = peer = peer ? peer : peer_new(tunnel, key);
		if (!peer || !tsearch(peer->shared.wg.public_key, &set->peers_by_key, key_compare))
			return -ENOMEM;
	}
	if (!filters_prepare(set, tunnel))
		return -ENOMEM;
	return table_holds(set, tunnel->config) ? 0 : table_prepare(set);
}

static void key_free_nothing(void *key UNUSED)
{
}

static void table_free(void *table)
{
	prefix_table_free(table);
}

static void filter_retire(void *filter)
{
	filter_release(filter);
}

/* One pointer leads to a peer's rules and its tunnel's: a packet meets all old or all new ones. */
static void filters_commit(struct peer_set *set, struct registry *registry)
{
	struct state *state = registry->state;

	for (size_t i = 0; i < set->config->peer_count; i++) {
		struct peer *peer = &set->peers[i]->shared;
		struct filter *old = peer->filter, *new = set->filters[i];

		if (new == old)
			continue;
		PUBLISH(peer->filter, new);
		PUBLISH(state->filtered_peers, state->filtered_peers + !old - !new);
		retire(registry->retirement, old, filter_retire);
		set->filters[i] = NULL;
	}
	PUBLISH(state->filter_version, state->filter_version + 1);
}

/* Publishes the new table, and then removes the peers that are not in the new set. */
static void peer_set_replace(struct peer_set *set, struct control_tunnel *tunnel)
{
	struct tunnel *shared = &tunnel->registry->state->tunnels[tunnel->id];
	struct control_peer **old_peers = tunnel->peers;
	void *old_tree = tunnel->peers_by_key;

	if (set->allowed || !set->peers) {
		retire(tunnel->registry->retirement, shared->allowed, table_free);
		PUBLISH(shared->allowed, set->allowed);
	}
	filter_release(tunnel->filter);
	tunnel->filter = set->filter;
	tunnel->peers = set->peers;
	tunnel->peers_by_key = set->peers_by_key;
	for (struct control_peer **peer = old_peers; peer && *peer; peer++)
		if (!tunnel_peer(tunnel, (*peer)->shared.wg.public_key))
			peer_remove(*peer);
	tdestroy(old_tree, key_free_nothing);
	free((void *)old_peers);
	set->allowed = NULL;
	set->filter = NULL;
	set->peers = NULL;
	set->peers_by_key = NULL;
}

void peer_set_commit(struct peer_set *set, struct control_tunnel *tunnel, bool rekeyed)
{
	/* First, so that no new peer or prefix is ever without its rules. */
	filters_commit(set, tunnel->registry);
	for (size_t i = 0; i < set->config->peer_count; i++)
		peer_configure(set->peers[i], &set->config->peers[i], rekeyed);
	peer_set_replace(set, tunnel);
}

void peer_set_remove_all(struct control_tunnel *tunnel)
{
	peer_set_replace(&(struct peer_set){ 0 }, tunnel);
}

void peer_set_discard(struct peer_set *set)
{
	tdestroy(set->peers_by_key, key_free_nothing);
	for (struct control_peer **peer = set->peers; peer && *peer; peer++)
		if (!(*peer)->config)
			peer_free(*peer);
	free((void *)set->peers);
	for (size_t i = 0; set->filters && i < set->config->peer_count; i++)
		filter_release(set->filters[i]);
	free(set->filters);
	filter_release(set->filter);
	if (set->allowed)
		prefix_table_free(set->allowed);
}

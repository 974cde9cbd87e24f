/* SPDX-License-Identifier: BSD-3-Clause */
/* Changes the peers of one tunnel, and leaves alone all that need not change. Control thread. */
#include "members.h"

#include <errno.h>
#include <search.h>
#include <sodium.h>
#include <stdlib.h>

#include "moonlane/clock.h"

static struct control_peer *peer_new(struct control_tunnel *tunnel, const uint8_t key[WG_KEY_LEN])
{
	struct control *control = tunnel->control;
	struct control_peer *peer;
	unsigned int slot;

	if (!control->free_slot_count && control->slot_limit == PEER_SLOTS)
		return NULL;
	peer = aligned_alloc(_Alignof(struct control_peer), sizeof(*peer));
	if (!peer)
		return NULL;
	slot = control->free_slot_count ? control->free_slots[--control->free_slot_count]
					: control->slot_limit++;
	memset(peer, 0, sizeof(*peer));
	peer->shared.id = (uint32_t)control->peer_serial++ * PEER_SLOTS + slot;
	peer->shared.tunnel = (uint16_t)tunnel->id;
	peer->tunnel = tunnel;
	peer->control = control;
	memcpy(peer->shared.wg.public_key, key, WG_KEY_LEN);
	return peer;
}

/* Only now can the slot be used again: until here, an old table might have led to it. */
static void peer_free(void *block)
{
	struct control_peer *peer = block;
	struct control *control = peer->control;

	control->free_slots[control->free_slot_count++] = (uint16_t)peer_slot(peer->shared.id);
	free(peer->shared.path);
	sodium_memzero(peer, sizeof(*peer));
	free(peer);
}

static void peer_remove(struct control_peer *peer)
{
	PUBLISH(peer->control->state->peers[peer_slot(peer->shared.id)], NULL);
	PUBLISH(peer->shared.session, NULL);
	wg_peer_wipe(&peer->shared.wg);
	retire(&peer->control->retirement, peer, peer_free);
}

static bool endpoint_differs(const struct config_peer *a, const struct config_peer *b)
{
	return !endpoint_equal(&a->endpoint, &b->endpoint) ||
	       strcmp(a->endpoint_name ? a->endpoint_name : "",
		      b->endpoint_name ? b->endpoint_name : "") != 0;
}

/* An endpoint that the peer has taught us stands until the configured one is edited. */
static void endpoint_configure(struct control_peer *peer)
{
	const struct config_peer *config = peer->config;

	peer->lookup.due = config->endpoint_name ? clock_boot() : 0;
	peer->lookup.failures = 0;
	STAMP(peer->shared.expected, config->endpoint_name != NULL);
	if (config->endpoint_name)
		peer->up = false; /* or the answer would be set aside */
	else if (config->endpoint.addr.family)
		peer_move(peer, &(struct peer_source){ .remote = config->endpoint }, clock_boot());
	peer->call_wanted |= !peer->shared.session;
}

static void peer_configure(struct control_peer *peer, const struct config_peer *config,
			   bool rekeyed)
{
	const struct config_peer *old = peer->config;
	struct wg_peer *wg = &peer->shared.wg;

	peer->config = config;
	if (old && rekeyed)
		peer_restart(peer);
	if ((!old || rekeyed) && wg_peer_init(wg, &peer->tunnel->device, config->public_key) != 0)
		log_peer(LOG_WARNING, peer, "has a PublicKey that can never be used: replace it");
	memcpy(wg->preshared_key, config->preshared_key, WG_KEY_LEN);
	wg->persistent_keepalive = (uint16_t)config->persistent_keepalive;
	if (!old || endpoint_differs(old, config))
		endpoint_configure(peer);
	path_refresh(peer);
	PUBLISH(peer->control->state->peers[peer_slot(peer->shared.id)], &peer->shared);
}

static int tables_prepare(struct members *members)
{
	const struct config_tunnel *config = members->config;
	struct prefix_entry *entries;
	size_t count = 0;

	for (size_t i = 0; i < config->peer_count; i++)
		count += config->peers[i].allowed_ips.count;
	entries = calloc(count + 1, sizeof(*entries));
	members->routed.items = calloc(count + 1, sizeof(struct prefix));
	if (entries && members->routed.items) {
		count = 0;
		for (size_t i = 0; i < config->peer_count; i++) {
			const struct prefix_list *list = &config->peers[i].allowed_ips;

			for (size_t k = 0; k < list->count; k++, count++) {
				entries[count].prefix = members->routed.items[count] =
					list->items[k];
				entries[count].value = peer_slot(members->peers[i]->shared.id);
			}
		}
		members->routed.count = config->table ? count : 0;
		members->allowed = prefix_table_build(entries, count);
	}
	free(entries);
	return members->allowed ? 0 : -ENOMEM;
}

int members_prepare(struct members *members, struct control_tunnel *tunnel,
		    const struct config_tunnel *config)
{
	members->config = config;
	members->peers = (struct control_peer **)calloc(config->peer_count + 1, sizeof(void *));
	if (!members->peers)
		return -ENOMEM;
	for (size_t i = 0; i < config->peer_count; i++) {
		const uint8_t *key = config->peers[i].public_key;
		struct control_peer *peer = tunnel_peer(tunnel, key);

		members->peers[i] = peer = peer ? peer : peer_new(tunnel, key);
		if (!peer ||
		    !tsearch(peer->shared.wg.public_key, &members->peers_by_key, key_compare))
			return -ENOMEM;
	}
	return tables_prepare(members);
}

static void key_keep(void *key UNUSED)
{
}

static void table_free(void *table)
{
	prefix_table_free(table);
}

/* Publishes the new table, and then removes the peers that are not among the new members. */
static void members_replace(struct members *members, struct control_tunnel *tunnel)
{
	struct tunnel *shared = &tunnel->control->state->tunnels[tunnel->id];
	struct control_peer **old_peers = tunnel->peers;
	void *old_tree = tunnel->peers_by_key;

	retire(&tunnel->control->retirement, shared->allowed, table_free);
	PUBLISH(shared->allowed, members->allowed);
	tunnel->peers = members->peers;
	tunnel->peers_by_key = members->peers_by_key;
	for (struct control_peer **peer = old_peers; peer && *peer; peer++)
		if (!tunnel_peer(tunnel, (*peer)->shared.wg.public_key))
			peer_remove(*peer);
	tdestroy(old_tree, key_keep);
	free((void *)old_peers);
	members->allowed = NULL;
	members->peers = NULL;
	members->peers_by_key = NULL;
}

void members_commit(struct members *members, struct control_tunnel *tunnel, bool rekeyed)
{
	for (size_t i = 0; i < members->config->peer_count; i++)
		peer_configure(members->peers[i], &members->config->peers[i], rekeyed);
	members_replace(members, tunnel);
}

void members_remove_all(struct control_tunnel *tunnel)
{
	members_replace(&(struct members){ 0 }, tunnel);
}

void members_discard(struct members *members)
{
	tdestroy(members->peers_by_key, key_keep);
	for (struct control_peer **peer = members->peers; peer && *peer; peer++)
		if (!(*peer)->config)
			peer_free(*peer);
	free((void *)members->peers);
	if (members->allowed)
		prefix_table_free(members->allowed);
	free(members->routed.items);
}

/* SPDX-License-Identifier: BSD-3-Clause */
/* A peer's newest source, behind a sequence lock: tx writes it and never waits; control reads. */
#include "moonlane/peer.h"

void peer_source_write(struct peer *peer, const struct peer_source *source)
{
	COUNT(peer->tx.source_version, 1);
	for (size_t i = 0; i < ARRAY_SIZE(peer->tx.source); i++)
		PUBLISH(peer->tx.source[i], load32((const uint8_t *)source + i * sizeof(uint32_t)));
	PUBLISH(peer->tx.source_version, peer->tx.source_version + 1);
}

bool peer_source_read(const struct peer *peer, struct peer_source *source)
{
	uint32_t version = ACQUIRE(peer->tx.source_version);

	for (size_t i = 0; i < ARRAY_SIZE(peer->tx.source); i++)
		store32((uint8_t *)source + i * sizeof(uint32_t), ACQUIRE(peer->tx.source[i]));
	return version && version % 2 == 0 && version == PEEK(peer->tx.source_version);
}

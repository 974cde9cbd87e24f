/* SPDX-License-Identifier: BSD-3-Clause */
/* Reads and switches a kernel interface's receive offloads. Main and control threads. */
#include "offloads.h"

#include <errno.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/utsname.h>

#define BLOCK_BITS 32
#define MOST_BLOCKS 8 /* Linux 6 has two */

/* Where the running kernel keeps each offload. Only their names are the same in all versions. */
struct feature_map {
	unsigned int blocks;
	struct {
		unsigned int block;
		uint32_t bit; /* 0 if the kernel has no such feature */
	} places[OFFLOADS];
};

const char *offload_name(enum offload offload)
{
	static const char *const names[OFFLOADS] = {
		[OFFLOAD_LRO] = "rx-lro",
		[OFFLOAD_GRO_LIST] = "rx-gro-list",
		[OFFLOAD_UDP_GRO_FORWARDING] = "rx-udp-gro-forwarding",
	};

	return names[offload];
}

/*
 * LRO loses the frames' boundaries. GRO can be undone exactly, but before Linux 6.2 a packet socket
 * drops the UDP datagrams that it has merged.
 */
unsigned int offloads_harmful(void)
{
	unsigned int set = 1U << OFFLOAD_LRO;
	struct utsname kernel;

	if (uname(&kernel) < 0 || strverscmp(kernel.release, "6.2") < 0)
		set |= 1U << OFFLOAD_GRO_LIST | 1U << OFFLOAD_UDP_GRO_FORWARDING;
	return set;
}

static int ethtool_call(int fd, const char *interface, void *command)
{
	struct ifreq request = { .ifr_data = command };

	snprintf(request.ifr_name, IFNAMSIZ, "%s", interface);
	return ioctl(fd, SIOCETHTOOL, &request) < 0 ? -errno : 0;
}

static int map_read(int fd, const char *interface, struct feature_map *map)
{
	struct ethtool_gfeatures sizes = { .cmd = ETHTOOL_GFEATURES };
	union {
		struct ethtool_gstrings names;
		char room[sizeof(struct ethtool_gstrings) +
			  (size_t)MOST_BLOCKS * BLOCK_BITS * ETH_GSTRING_LEN];
	} list = { .room = { 0 } };
	int error = ethtool_call(fd, interface, &sizes);

	*map = (struct feature_map){ .blocks = sizes.size };
	if (error || map->blocks > MOST_BLOCKS)
		return error ? error : -E2BIG;
	list.names.cmd = ETHTOOL_GSTRINGS;
	list.names.string_set = ETH_SS_FEATURES;
	error = ethtool_call(fd, interface, &list);
	for (size_t i = 0; !error && i < list.names.len; i++) {
		const char *name = (const char *)list.names.data + i * ETH_GSTRING_LEN;

		for (enum offload offload = 0; offload < OFFLOADS; offload++) {
			if (strncmp(name, offload_name(offload), ETH_GSTRING_LEN) != 0)
				continue;
			map->places[offload].block = i / BLOCK_BITS;
			map->places[offload].bit = 1U << i % BLOCK_BITS;
		}
	}
	return error;
}

unsigned int offloads_active(int fd, const char *interface)
{
	union {
		struct ethtool_gfeatures get;
		char room[sizeof(struct ethtool_gfeatures) +
			  MOST_BLOCKS * sizeof(struct ethtool_get_features_block)];
	} request = { .room = { 0 } };
	struct feature_map map;
	unsigned int set = 0;

	request.get.cmd = ETHTOOL_GFEATURES;
	request.get.size = MOST_BLOCKS;
	if (map_read(fd, interface, &map) < 0 || ethtool_call(fd, interface, &request) < 0)
		return 0;
	for (enum offload offload = 0; offload < OFFLOADS; offload++)
		if (request.get.features[map.places[offload].block].active &
		    map.places[offload].bit)
			set |= 1U << offload;
	return set;
}

int offloads_switch(int fd, const char *interface, unsigned int set, bool on)
{
	union {
		struct ethtool_sfeatures set;
		char room[sizeof(struct ethtool_sfeatures) +
			  MOST_BLOCKS * sizeof(struct ethtool_set_features_block)];
	} request = { .room = { 0 } };
	struct feature_map map;
	int error = map_read(fd, interface, &map);

	if (error)
		return error;
	request.set.cmd = ETHTOOL_SFEATURES;
	request.set.size = map.blocks;
	for (enum offload offload = 0; offload < OFFLOADS; offload++) {
		struct ethtool_set_features_block *block =
			&request.set.features[map.places[offload].block];

		if (set & 1U << offload)
			block->valid |= map.places[offload].bit;
		block->requested = on ? block->valid : 0;
	}
	error = ethtool_call(fd, interface, &request);
	/* The call succeeds even if the driver keeps a feature as it is. */
	if (!error && (offloads_active(fd, interface) & set) != (on ? set : 0))
		error = -EOPNOTSUPP;
	return error;
}

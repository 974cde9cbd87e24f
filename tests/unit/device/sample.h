/* SPDX-License-Identifier: BSD-3-Clause */
/* Builds TCP and UDP frames for the tests, with none of the code under test. */
#pragma once

#include <linux/virtio_net.h>

#include "moonlane/util/base.h"

#define SAMPLE_ROOM 525000

/* What a sample's packet travels in. */
enum wrapping {
	WRAP_NONE,
	WRAP_IP,
	WRAP_GRE,
	WRAP_GRE_KEY_CHECKSUM,
	WRAP_GRE_ETHERNET,
	WRAP_VXLAN,
	WRAP_VXLAN_NO_CHECKSUM,
	WRAP_VXLAN_REMOTE_CHECKSUM,
	WRAP_GENEVE, /* with the longest options */
	WRAP_FOU,
	WRAP_MPLS,
	WRAPPINGS,
};

struct sample {
	bool ipv6, udp;
	bool options; /* IPv4 options, or an IPv6 destination options header */
	bool partial; /* the checksum is left to the NIC */
	bool routed;  /* IPv6 only: a segment routing header, with a hop still to go */
	bool jumbo;   /* IPv6 only: BIG TCP's hop-by-hop header */
	bool outer_ipv6;
	enum wrapping wrapping;
	uint16_t vlan;
	uint16_t id;
	uint8_t flags;	   /* beside ACK */
	uint32_t position; /* in the stream: gives the sequence number and the payload */
	size_t size;	   /* of the payload */
};

size_t sample_build(const struct sample *sample, uint8_t *frame);
/* What a NIC would be told: to complete the checksum, and to cut at `segment` unless that is 0. */
struct virtio_net_hdr sample_offload(const struct sample *sample, size_t segment);
/* Piece number `index`, as the wire should see it. Its size is 0 past the end. */
struct sample sample_piece(const struct sample *whole, size_t segment, size_t index);
uint16_t sample_sum(uint64_t sum, const uint8_t *bytes, size_t length);

/* SPDX-License-Identifier: BSD-3-Clause */
/* Completes checksums and cuts offloaded frames as Linux does. Plain buffers; any thread. */
#include "segment.h"

#include <endian.h>
#include <rte_hash_crc.h>

#define SCTP_CHECKSUM 8 /* no other protocol that Linux offloads has its checksum there */

static bool checksum_in_bounds(const struct virtio_net_hdr *offload, size_t length)
{
	size_t size = offload->csum_offset == SCTP_CHECKSUM ? sizeof(uint32_t) : sizeof(uint16_t);

	return (size_t)offload->csum_start + offload->csum_offset + size <= length;
}

static bool cut_start(struct segmenter *segmenter, size_t room)
{
	const struct virtio_net_hdr *offload = &segmenter->offload;
	struct frame_layout *layout = &segmenter->layout;

	if (!frame_parse(layout, segmenter->frame, segmenter->length) || offload->gso_size == 0)
		return false;

	int tcp_type = layout->ipv6 ? VIRTIO_NET_HDR_GSO_TCPV6 : VIRTIO_NET_HDR_GSO_TCPV4;
	if ((offload->gso_type & ~VIRTIO_NET_HDR_GSO_ECN) != (layout->tcp ? tcp_type : GSO_UDP_L4))
		return false;
	/* It points further in if the segments are those of a packet in a tunnel. */
	if (offload->flags & VIRTIO_NET_HDR_F_NEEDS_CSUM &&
	    offload->csum_start != layout->transport)
		return false;
	segmenter->offset = layout->payload;
	segmenter->vouched = true;
	return MIN(layout->payload + offload->gso_size, segmenter->length) <= room;
}

bool segmenter_start(struct segmenter *segmenter, const struct virtio_net_hdr *offload,
		     const uint8_t *frame, size_t length, size_t room)
{
	bool partial = offload->flags & VIRTIO_NET_HDR_F_NEEDS_CSUM;

	*segmenter = (struct segmenter){
		.frame = frame,
		.length = length,
		.offload = *offload,
		.vouched = partial || offload->flags & VIRTIO_NET_HDR_F_DATA_VALID,
	};
	if (offload->gso_type != VIRTIO_NET_HDR_GSO_NONE)
		return cut_start(segmenter, room);
	return length >= ETHER_HDR_LEN && length <= room &&
	       (!partial || checksum_in_bounds(offload, length));
}

/* To UDP zero means no checksum, so it takes the other zero. TCP must not (RFC 1624). */
static void checksum_put(uint8_t *field, uint16_t sum, bool udp)
{
	field_put16(field, udp && sum == UINT16_MAX ? sum : (uint16_t)~sum);
}

/* The sender has left the pseudo-header's sum in the field, or zero for SCTP's CRC-32C. */
static void checksum_complete(const struct virtio_net_hdr *offload, uint8_t *frame, size_t length)
{
	uint8_t *start = frame + offload->csum_start, *field = start + offload->csum_offset;
	size_t size = length - offload->csum_start;

	if (offload->csum_offset == SCTP_CHECKSUM) {
		uint32_t crc = UINT32_MAX;

		/* By the byte, since rte_hash_crc reads whole words wherever they lie. */
		for (size_t i = 0; i < size; i++)
			crc = rte_hash_crc_1byte(start[i], crc);
		crc = htole32(~crc);
		memcpy(field, &crc, sizeof(crc));
	} else {
		checksum_put(field, sum_bytes(0, start, size),
			     offload->csum_offset == UDP_CHECKSUM);
	}
}

static void tcp_advance(const struct segmenter *segmenter, uint8_t *tcp)
{
	field_put32(tcp + TCP_SEQUENCE, field_get32(tcp + TCP_SEQUENCE) +
						segmenter->index * segmenter->offload.gso_size);
	if (segmenter->index > 0)
		tcp[TCP_FLAGS] &= ~FLAG_CWR;
	if (!segmenter_done(segmenter))
		tcp[TCP_FLAGS] &= ~(FLAG_FIN | FLAG_PSH);
}

static size_t cut_next(struct segmenter *segmenter, uint8_t *out)
{
	const struct frame_layout *layout = &segmenter->layout;
	size_t size = MIN(segmenter->offload.gso_size, segmenter->length - segmenter->offset);
	size_t length = layout->payload + size;
	uint8_t *id = out + layout->ip + IP4_ID;

	memcpy(out, segmenter->frame, layout->payload);
	memcpy(out + layout->payload, segmenter->frame + segmenter->offset, size);
	segmenter->offset += size;

	if (!layout->ipv6)
		field_put16(id, field_get16(id) + segmenter->index);
	if (layout->tcp)
		tcp_advance(segmenter, out + layout->transport);
	frame_set_length(layout, out, length);
	field_put16(out + layout->checksum, frame_pseudo_sum(layout, out, length));
	checksum_put(out + layout->checksum,
		     sum_bytes(0, out + layout->transport, length - layout->transport),
		     !layout->tcp);
	segmenter->index++;
	return length;
}

size_t segmenter_next(struct segmenter *segmenter, uint8_t *out)
{
	if (segmenter->offload.gso_type != VIRTIO_NET_HDR_GSO_NONE)
		return cut_next(segmenter, out);

	memcpy(out, segmenter->frame, segmenter->length);
	if (segmenter->offload.flags & VIRTIO_NET_HDR_F_NEEDS_CSUM)
		checksum_complete(&segmenter->offload, out, segmenter->length);
	segmenter->offset = segmenter->length;
	return segmenter->length;
}

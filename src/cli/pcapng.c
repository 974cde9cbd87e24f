/* SPDX-License-Identifier: BSD-3-Clause */
/* Writes a capture's records as pcapng, which libpcap can only read. Main thread. */
#include "pcapng.h"

#include <pcap/dlt.h>
#include <string.h>

#define BLOCK_SECTION 0x0a0d0d0a
#define BLOCK_INTERFACE 1
#define BLOCK_PACKET 6
#define BYTE_ORDER_MAGIC 0x1a2b3c4d

#define OPTION_END 0
#define OPTION_COMMENT 1
#define OPTION_SECTION_APPLICATION 4
#define OPTION_INTERFACE_NAME 2
#define OPTION_INTERFACE_RESOLUTION 9
#define OPTION_PACKET_FLAGS 2
#define OPTION_PACKET_DROP_COUNT 4

#define FLAG_INBOUND 1
#define FLAG_OUTBOUND 2

const char *const pcapng_side_names[CAPTURE_SIDE_COUNT] = {
	[CAPTURE_CLEAR] = "clear",
	[CAPTURE_ENCRYPTED] = "encrypted",
	[CAPTURE_DROPS] = "drops",
};

struct block {
	size_t len;
	uint8_t body[CAPTURE_SNAP_MAX + 256];
};

static void block_add(struct block *block, const void *data, size_t len)
{
	memcpy(block->body + block->len, data, len);
	memset(block->body + block->len + len, 0, roundup(len, 4) - len);
	block->len += roundup(len, 4);
}

static void block_start(struct block *block, const void *header, size_t len)
{
	block->len = 0;
	block_add(block, header, len);
}

static void block_option(struct block *block, uint16_t code, const void *value, size_t len)
{
	block_add(block, (uint16_t[]){ code, (uint16_t)len }, 2 * sizeof(uint16_t));
	block_add(block, value, len);
}

static void block_text(struct block *block, uint16_t code, const char *text)
{
	block_option(block, code, text, strlen(text));
}

static void block_write(FILE *out, uint32_t type, struct block *block)
{
	uint32_t len;

	block_text(block, OPTION_END, "");
	len = (uint32_t)(block->len + sizeof(type) + 2 * sizeof(len));
	fwrite((uint32_t[]){ type, len }, sizeof(uint32_t), 2, out);
	fwrite(block->body, 1, block->len, out);
	fwrite(&len, sizeof(len), 1, out);
}

void pcapng_start(FILE *out, unsigned int snap_len)
{
	const struct {
		uint32_t magic;
		uint16_t major, minor;
		int64_t length;
	} section = { BYTE_ORDER_MAGIC, 1, 0, -1 };
	/* The same for all interfaces, or tcpdump refuses the file. */
	const struct {
		uint16_t link_type, reserved;
		uint32_t snap_len;
	} interface = { DLT_LINUX_SLL, 0, snap_len };
	const uint8_t nanoseconds = 9;
	struct block block;

	block_start(&block, &section, sizeof(section));
	block_text(&block, OPTION_SECTION_APPLICATION, "moonlane " MOONLANE_VERSION);
	block_write(out, BLOCK_SECTION, &block);
	for (size_t side = 0; side < CAPTURE_SIDE_COUNT; side++) {
		block_start(&block, &interface, sizeof(interface));
		block_text(&block, OPTION_INTERFACE_NAME, pcapng_side_names[side]);
		block_option(&block, OPTION_INTERFACE_RESOLUTION, &nanoseconds, 1);
		block_write(out, BLOCK_INTERFACE, &block);
	}
}

void pcapng_packet(FILE *out, const struct capture_record *record, const uint8_t *data)
{
	const uint32_t header[] = { record->side, (uint32_t)(record->time >> 32),
				    (uint32_t)record->time, record->len, record->whole_len };
	const uint32_t flags = record->outbound ? FLAG_OUTBOUND : FLAG_INBOUND;
	struct block block;

	block_start(&block, header, sizeof(header));
	block_add(&block, data, record->len);
	if (record->reason)
		block_text(&block, OPTION_COMMENT, drop_name(record->reason));
	else
		block_option(&block, OPTION_PACKET_FLAGS, &flags, sizeof(flags));
	if (record->missed)
		block_option(&block, OPTION_PACKET_DROP_COUNT, &record->missed,
			     sizeof(record->missed));
	block_write(out, BLOCK_PACKET, &block);
}

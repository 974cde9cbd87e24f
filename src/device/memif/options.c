/* SPDX-License-Identifier: BSD-3-Clause */
/* Reads a memif port's vdev string. The keys and their defaults are DPDK's. Main thread. */
#include <ctype.h>
#include <errno.h>
#include <rte_ether.h>
#include <stdlib.h>
#include <string.h>

#include "memif.h"
#include "moonlane/device/vdev.h"
#include "moonlane/util/log.h"

#define DEFAULT_SOCKET "/run/memif.sock"
#define PATH_SIZE sizeof(((struct sockaddr_un *)0)->sun_path)

struct reading {
	struct memif *memif;
	char path[PATH_SIZE];
	bool abstract;
	struct device_fault *fault;
};

static bool number_read(const char *text, uint32_t least, uint32_t most, uint32_t *out)
{
	char *end;
	unsigned long long number = strtoull(text, &end, 10);

	*out = (uint32_t)number;
	return isdigit((unsigned char)*text) && !*end && number >= least && number <= most;
}

static bool role_read(struct reading *reading, const char *text)
{
	bool server = strcmp(text, "server") == 0 || strcmp(text, "master") == 0;

	reading->memif->options.server = server;
	return server || strcmp(text, "client") == 0 || strcmp(text, "slave") == 0;
}

static bool id_read(struct reading *reading, const char *text)
{
	return number_read(text, 0, UINT32_MAX, &reading->memif->options.id);
}

static bool path_read(struct reading *reading, const char *text)
{
	return *text && (size_t)snprintf(reading->path, PATH_SIZE, "%s", text) < PATH_SIZE;
}

static bool abstract_read(struct reading *reading, const char *text)
{
	reading->abstract = strcmp(text, "yes") == 0;
	return reading->abstract || strcmp(text, "no") == 0;
}

static bool buffer_size_read(struct reading *reading, const char *text)
{
	return number_read(text, 64, UINT16_MAX, &reading->memif->options.buffer_size);
}

static bool order_read(struct reading *reading, const char *text)
{
	return number_read(text, 1, MEMIF_MAX_ORDER, &reading->memif->options.order);
}

static bool mac_read(struct reading *reading, const char *text)
{
	struct rte_ether_addr mac;

	if (rte_ether_unformat_addr(text, &mac) != 0 || !rte_is_valid_assigned_ether_addr(&mac))
		return false;
	memcpy(reading->memif->device.mac, mac.addr_bytes, ETHER_ADDR_LEN);
	return true;
}

static bool secret_read(struct reading *reading, const char *text)
{
	char *secret = reading->memif->options.secret;
	size_t length = strlen(text);

	memset(secret, 0, MEMIF_SECRET_SIZE);
	memcpy(secret, text, MIN(length, MEMIF_SECRET_SIZE));
	return length > 0 && length <= MEMIF_SECRET_SIZE;
}

static const struct key {
	const char *name;
	bool (*read)(struct reading *reading, const char *text);
	const char *form;
} keys[] = {
	{ "role", role_read, "server or client" },
	{ "id", id_read, "a number from 0 to 4294967295" },
	{ "socket", path_read, "a path of 1 to 107 bytes" },
	{ "socket-abstract", abstract_read, "yes or no" },
	{ "bsize", buffer_size_read, "a number from 64 to 65535" },
	{ "rsize", order_read, "a number from 1 to 14, the log2 of the ring's size" },
	{ "mac", mac_read, "a unicast address such as 02:00:00:00:00:01" },
	{ "secret", secret_read, "1 to 24 bytes long" },
};

/* An unknown argument may be a piece of the secret, so the error gives only its position. */
static bool argument_read(struct reading *reading, const char *argument, unsigned int place)
{
	char *fault = reading->fault->text;
	size_t key_length = strcspn(argument, "=,");

	for (const struct key *key = keys; key < keys + ARRAY_SIZE(keys); key++) {
		if (strlen(key->name) != key_length ||
		    strncmp(argument, key->name, key_length) != 0)
			continue;

		const char *value = argument + key_length + (argument[key_length] == '=');
		char text[PATH_SIZE];
		size_t length = strcspn(value, ",");

		snprintf(text, sizeof(text), "%.*s", (int)length, value);
		bool valid = length < sizeof(text) && key->read(reading, text);
		explicit_bzero(text, sizeof(text));
		if (!valid)
			snprintf(fault, DEVICE_FAULT_SIZE, "%s must be %s", key->name, key->form);
		return valid;
	}
	snprintf(fault, DEVICE_FAULT_SIZE,
		 "its argument number %u is unknown; memif takes role, id, socket, "
		 "socket-abstract, bsize, rsize, mac and secret",
		 place);
	return false;
}

/* An abstract name starts with a zero where a path ends with one. */
static struct memif_address address_make(const char *path, bool abstract)
{
	size_t length = strlen(path);
	struct memif_address address = {
		.name.sun_family = AF_UNIX,
		.size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length + 1),
	};

	memcpy(address.name.sun_path + abstract, path, length);
	return address;
}

static bool options_read(struct memif *memif, const struct device_spec *spec,
			 struct device_fault *fault)
{
	struct reading reading = { memif, DEFAULT_SOCKET, .abstract = true, fault };
	struct memif_options *options = &memif->options;
	unsigned int place = 0;

	*options = (struct memif_options){ .buffer_size = 2048, .order = 10 };
	for (const char *comma = strchr(spec->name, ','); comma; comma = strchr(comma + 1, ','))
		if (!argument_read(&reading, comma + 1, ++place))
			return false;
	options->address = address_make(reading.path, reading.abstract);

	if (options->server || options->buffer_size << options->order >= spec->mtu + FRAME_OVERHEAD)
		return true;
	snprintf(fault->text, sizeof(fault->text),
		 "its whole ring is too small for MTU %u; raise bsize or rsize", spec->mtu);
	return false;
}

int memif_configure(struct memif *memif, const struct device_spec *spec)
{
	struct device_fault fault;

	vdev_derive_mac(spec->name, memif->device.mac);
	if (options_read(memif, spec, &fault))
		return 0;
	log_error("device %s: %s", memif->device.name, fault.text);
	return -EINVAL;
}

bool memif_spec_valid(const struct device_spec *spec, struct device_fault *fault)
{
	struct memif scratch;
	bool valid = options_read(&scratch, spec, fault);

	explicit_bzero(&scratch, sizeof(scratch));
	return valid;
}

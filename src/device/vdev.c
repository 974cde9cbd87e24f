/* SPDX-License-Identifier: BSD-3-Clause */
/* What a vdev string says, and what its driver does not tell the ethdev API. Main thread. */
#include "moonlane/device/vdev.h"

#include <errno.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"
#include "moonlane/util/log.h"

#define DEFAULT_BUFFER 2048   /* af_packet's framesz */
#define AF_PACKET_OVERHEAD 66 /* what precedes a frame in its ring slot */
#define AF_XDP_FRAME 1792     /* its 2,048-byte buffers, less XDP's headroom */
#define MAC_GROUP 0x01
#define MAC_LOCAL 0x02

void vdev_name(const char *vdev, char *name, size_t size)
{
	snprintf(name, size, "%.*s", (int)strcspn(vdev, ","), vdev);
}

/* DPDK also knows most drivers by an older name, with eth_ for net_. */
bool vdev_is(const char *vdev, const char *driver)
{
	return (strncmp(vdev, "net_", 4) == 0 || strncmp(vdev, "eth_", 4) == 0) &&
	       strncmp(vdev + 4, driver, strlen(driver)) == 0;
}

/* Copies the value of `key`. False if it is absent or too long. */
static bool vdev_argument(const char *vdev, const char *key, char *value, size_t size)
{
	size_t key_length = strlen(key);
	const char *found = NULL;

	/* The last one wins, as in the drivers. */
	for (const char *comma = strchr(vdev, ','); comma; comma = strchr(comma + 1, ','))
		if (strncmp(comma + 1, key, key_length) == 0 && comma[1 + key_length] == '=')
			found = comma + key_length + 2;
	return found &&
	       (size_t)snprintf(value, size, "%.*s", (int)strcspn(found, ","), found) < size;
}

static unsigned long vdev_buffer_size(const char *vdev, const char *key)
{
	char value[32];

	return vdev_argument(vdev, key, value, sizeof(value)) ? strtoul(value, NULL, 10)
							      : DEFAULT_BUFFER;
}

bool vdev_interface(const char *vdev, char name[IFNAMSIZ])
{
	return (vdev_is(vdev, "af_packet") || vdev_is(vdev, "af_xdp")) &&
	       vdev_argument(vdev, "iface", name, IFNAMSIZ);
}

bool vdev_sizes_own_frames(const char *vdev)
{
	return vdev_is(vdev, "af_packet");
}

/* af_packet truncates what exceeds a slot, and copies a whole slot into an mbuf of any size. */
static int af_packet_check(const struct device_spec *spec, const char *name, unsigned int room)
{
	unsigned long slot = vdev_buffer_size(spec->name, "framesz");
	unsigned int least = spec->mtu + FRAME_OVERHEAD + AF_PACKET_OVERHEAD;

	if (slot >= least && slot <= room + AF_PACKET_OVERHEAD)
		return 0;
	log_error("device %s: MTU %u needs framesz from %u to %u, not %lu; or give the interface's "
		  "name alone as the Device",
		  name, spec->mtu, least, room + AF_PACKET_OVERHEAD, slot);
	return -EMSGSIZE;
}

int vdev_check_frames(const struct device_spec *spec, const char *name, unsigned int room)
{
	unsigned int frame = spec->mtu + FRAME_OVERHEAD;

	if (vdev_is(spec->name, "af_packet"))
		return af_packet_check(spec, name, room);
	if (vdev_is(spec->name, "af_xdp") && frame > AF_XDP_FRAME) {
		log_error(
			"device %s: af_xdp carries an MTU of at most %d, not %u; lower the MTU, or "
			"give the interface's name alone as the Device",
			name, AF_XDP_FRAME - FRAME_OVERHEAD, spec->mtu);
		return -EMSGSIZE;
	}
	return 0;
}

static void machine_identify(char *text, size_t size)
{
	FILE *file = fopen("/etc/machine-id", "re");

	if (!file || !fgets(text, (int)size, file))
		gethostname(text, size - 1);
	if (file)
		fclose(file);
}

void vdev_derive_mac(const char *vdev, uint8_t mac[ETHER_ADDR_LEN])
{
	char machine[crypto_generichash_KEYBYTES_MAX] = "";
	uint8_t hash[crypto_generichash_BYTES_MIN];

	machine_identify(machine, sizeof(machine));
	crypto_generichash(hash, sizeof(hash), (const uint8_t *)vdev, strlen(vdev),
			   (const uint8_t *)machine, sizeof(machine));
	memcpy(mac, hash, ETHER_ADDR_LEN);
	mac[0] = (mac[0] & ~MAC_GROUP) | MAC_LOCAL;
}

bool vdev_settle_mac(const char *vdev, uint8_t mac[ETHER_ADDR_LEN])
{
	char given[32], interface[IFNAMSIZ];

	if (!(mac[0] & MAC_LOCAL) || vdev_argument(vdev, "mac", given, sizeof(given)) ||
	    vdev_interface(vdev, interface))
		return false;
	vdev_derive_mac(vdev, mac);
	return true;
}

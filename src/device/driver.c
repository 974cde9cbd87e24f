/* SPDX-License-Identifier: BSD-3-Clause */
/* What every driver uses to set up its struct device. Main thread. */
#include "driver.h"

#include <stdlib.h>
#include <string.h>

#include "moonlane/device/vdev.h"
#include "moonlane/util/log.h"

/* Costs an idle poller 2 to 3% of a core; a ring of 1,024 frames covers it up to 1 Mpps. */
#define VIRTUAL_NAP MILLISECOND

void *device_new(size_t size, const struct driver *driver, const struct device_spec *spec)
{
	struct device *device = aligned_alloc(RTE_CACHE_LINE_SIZE, RTE_CACHE_LINE_ROUNDUP(size));

	if (!device) {
		log_error("no memory for a device");
		return NULL;
	}
	memset(device, 0, size);
	device->driver = driver;
	device->nap_limit = VIRTUAL_NAP;
	vdev_name(spec->name, device->name, sizeof(device->name));
	return device;
}

void device_set_shedder(struct device *device, const struct shedder *shedder)
{
	PUBLISH(device->shedder, shedder);
}

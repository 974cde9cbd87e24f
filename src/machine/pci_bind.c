/* SPDX-License-Identifier: BSD-3-Clause */
/* Moves a PCI device to vfio-pci and back. Main thread. */
#include <errno.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "moonlane/machine/pci.h"
#include "moonlane/util/log.h"
#include "moonlane/util/sysfs.h"

#define VFIO_DRIVER "/sys/bus/pci/drivers/" PCI_VFIO
#define VFIO_NO_IOMMU "/sys/module/vfio/parameters/enable_unsafe_noiommu_mode"

static bool vfio_load(void)
{
	char program[] = "modprobe", module[] = PCI_VFIO;
	char *words[] = { program, module, NULL };
	pid_t child;

	if (access(VFIO_DRIVER, F_OK) != 0 &&
	    posix_spawnp(&child, program, NULL, NULL, words, environ) == 0)
		waitpid(child, NULL, 0);
	return access(VFIO_DRIVER, F_OK) == 0;
}

/* An empty `driver` leaves the choice to the kernel. */
static int driver_change(struct pci_device *device, const char *driver)
{
	const struct pci_device before = *device;
	int error = sysfs_write(driver, SYSFS_PCI "/%s/driver_override", before.address);

	if (!error && before.driver[0])
		error = sysfs_write(before.address, SYSFS_PCI "/%s/driver/unbind", before.address);
	if (!error)
		error = sysfs_write(before.address, "/sys/bus/pci/drivers_probe");
	pci_read(before.address, device);
	if (error)
		log_error(
			"device %s: cannot change its driver: %s; run as root, with /sys writable",
			before.address, strerror(-error));
	return error;
}

int pci_bind(struct pci_device *device)
{
	if (device->group < 0 && !sysfs_flag(VFIO_NO_IOMMU)) {
		log_error("device %s: " PCI_NO_IOMMU, device->address);
		return -ENOTSUP;
	}
	if (!vfio_load()) {
		log_error("device %s: the kernel module vfio-pci cannot be loaded; run as root, or "
			  "install a kernel that has it",
			  device->address);
		return -ENOENT;
	}

	int error = driver_change(device, PCI_VFIO);
	if (error || pci_ready(device))
		return error;
	log_error("device %s: vfio-pci refuses it, so it stays with the kernel; `dmesg` says why",
		  device->address);
	driver_change(device, "");
	return -EIO;
}

int pci_unbind(struct pci_device *device)
{
	/*
	 * Do not unbind a device that a process has open: the kernel would block us, unkillably,
	 * until that process ends.
	 */
	if (pci_vfio_probe(device) == -EBUSY) {
		log_error("device %s: a process is using it; stop moonlane first, or whatever "
			  "`fuser -v /dev/vfio/%d` names",
			  device->address, device->group);
		return -EBUSY;
	}
	return driver_change(device, "");
}

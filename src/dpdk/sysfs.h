/* SPDX-License-Identifier: BSD-3-Clause */
/* Reads numbers from sysfs. Main thread. */
#pragma once

#define SYSFS_PCI "/sys/bus/pci/devices"

/* The number in the file at the formatted path, or `otherwise`. */
long sysfs_number(long otherwise, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* SPDX-License-Identifier: BSD-3-Clause */
/* Reads and writes sysfs, at paths that are formatted as by printf. Main thread. */
#pragma once

#include <glob.h>
#include <stdbool.h>
#include <stddef.h>

#define SYSFS_PCI "/sys/bus/pci/devices"

/* The number in the file, or `otherwise`. */
long sysfs_number(long otherwise, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Whether a module's parameter is on. */
bool sysfs_flag(const char *path);
/* The last part of the link's target, or "". */
void sysfs_link(char *name, size_t size, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
/* The paths that match, sorted; maybe none. The pattern may hold braces. For globfree. */
glob_t sysfs_glob(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Writes `text` as a line. Returns 0 or a negative errno. */
int sysfs_write(const char *text, const char *format, ...) __attribute__((format(printf, 2, 3)));

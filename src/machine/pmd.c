/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Searches DPDK's folder of drivers. Each holds a line of JSON that says what it drives, which is
 * also what dpdk-pmdinfo reads. Main thread.
 */
#include "pmd.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <rte_config.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "moonlane/util/sysfs.h"

#define INFO_MARK "PMD_INFO_STRING= {\"name\": \""

/* `info` starts at the driver's name, and ends with its JSON. */
typedef bool info_matcher(const char *info, size_t length, const char *wanted);

/* Linked statically, DPDK has its drivers built in. */
static bool drivers_built_in(void)
{
	return !dlsym(RTLD_DEFAULT, "rte_eal_init");
}

static bool library_matches(const char *path, info_matcher *matches, const char *wanted)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	struct stat status;
	bool found = false;

	if (fd < 0)
		return false;
	size_t size = fstat(fd, &status) == 0 ? (size_t)status.st_size : 0;
	char *start = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
	close(fd);
	if (start == MAP_FAILED)
		return false;

	const char *info = start, *end = start + size;
	while (!found &&
	       (info = memmem(info, (size_t)(end - info), INFO_MARK, strlen(INFO_MARK)))) {
		info += strlen(INFO_MARK);
		found = matches(info, strnlen(info, (size_t)(end - info)), wanted);
	}
	munmap(start, size);
	return found;
}

static bool driver_exists(const char *kind, info_matcher *matches, const char *wanted)
{
	glob_t libraries = sysfs_glob(RTE_EAL_PMD_PATH "/librte_%s.so.*.*", kind);
	bool found = drivers_built_in();

	for (size_t i = 0; i < libraries.gl_pathc && !found; i++)
		found = !matches || library_matches(libraries.gl_pathv[i], matches, wanted);
	globfree(&libraries);
	return found;
}

static bool info_holds(const char *info, size_t length, const char *wanted)
{
	return memmem(info, length, wanted, strlen(wanted));
}

/* A vdev's name starts with its driver's. */
static bool info_names(const char *info, size_t length, const char *wanted)
{
	const char *quote = memchr(info, '"', length);

	return quote && strncmp(wanted, info, (size_t)(quote - info)) == 0;
}

bool pmd_for_pools(void)
{
	return driver_exists("mempool_ring", NULL, NULL);
}

bool pmd_for_pci(const struct pci_device *device)
{
	char ids[32];

	snprintf(ids, sizeof(ids), "[%u, %u, ", device->vendor, device->id);
	return driver_exists("net_*", info_holds, ids);
}

bool pmd_for_vdev(const char *name)
{
	return driver_exists("net_*", info_names, name);
}

/* SPDX-License-Identifier: BSD-3-Clause */
/* Puts back the kernel interfaces that a killed daemon has left changed. Main thread. */
#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "interface.h"
#include "moonlane/util/log.h"

static int record_restore(struct interface *interface)
{
	int error =
		interface_record_read(interface->directory, interface->name, &interface->record);

	if (!error)
		return interface_release(interface);
	log_error("device %s: cannot read its earlier settings in %s (%s); check them with "
		  "`ip link show %s`",
		  interface->name, interface->directory, strerror(-error), interface->name);
	/* A corrupt record would fail again, so it is not kept. */
	if (error == -EBADMSG)
		interface_record_erase(interface->directory, interface->name);
	return error;
}

static int records_restore(DIR *directory, struct interface *interface)
{
	int first_error = 0;

	for (const struct dirent *entry; (entry = readdir(directory));) {
		if (!interface_record_name(entry->d_name, interface->name))
			continue;

		int error = record_restore(interface);
		first_error = first_error ? first_error : error;
	}
	return first_error;
}

int device_interfaces_restore(const char *runtime_dir)
{
	DIR *directory = opendir(runtime_dir);
	struct interface interface = { .fd = -1 };
	int error;

	if (!directory && errno == ENOENT)
		return 0;
	if (directory)
		interface.fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (directory && interface.fd >= 0) {
		snprintf(interface.directory, sizeof(interface.directory), "%s", runtime_dir);
		error = records_restore(directory, &interface);
		close(interface.fd);
	} else {
		error = -errno;
		log_error("cannot restore the interfaces that %s records: %s; run as root",
			  runtime_dir, strerror(-error));
	}
	if (directory)
		closedir(directory);
	return error;
}

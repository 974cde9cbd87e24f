/* SPDX-License-Identifier: BSD-3-Clause */
/* Keeps StateDir/guards up to date. Control thread, and a thread for each write. */
#include <stdlib.h>

#include "internal.h"
#include "moonlane/util/clock.h"
#include "moonlane/util/directory.h"
#include "moonlane/util/file.h"

#define REST SECOND

static void *file_write(void *argument)
{
	struct guard_store *store = argument;

	store->error = store->text ? directory_make(store->directory) : -ENOMEM;
	if (!store->error)
		store->error = file_replace(store->directory, GUARD_FILE, store->text);
	return NULL;
}

static void write_begin(struct kernel *kernel)
{
	struct guard_file file = { kernel->guards, kernel->store.listeners, { "" } };

	for (size_t i = 0; i < PORTS_MAX; i++)
		memcpy(file.interfaces[i], kernel->links[i].interface, IFNAMSIZ);
	kernel->store.text = guard_file_format(&file);
	kernel->store.stale = false;
}

static void write_finish(struct guard_store *store)
{
	if (store->error && !store->failing)
		log_warning("cannot write %s/" GUARD_FILE ": %s; after a reboot, only what the "
			    "files then say is guarded",
			    store->directory, strerror(-store->error));
	store->failing = store->error;
	store->stale |= store->failing;
	store->writing = false;
	store->rest_until = clock_boot() + REST;
	free(store->text);
}

void store_advance(struct kernel *kernel, uint64_t now)
{
	struct guard_store *store = &kernel->store;

	if (store->writing && pthread_tryjoin_np(store->thread, NULL) == 0)
		write_finish(store);
	if (!kernel->persistent || store->writing || !store->stale || now < store->rest_until)
		return;
	write_begin(kernel);
	store->writing = pthread_create(&store->thread, NULL, file_write, store) == 0;
	if (!store->writing) {
		store->error = -EAGAIN;
		write_finish(store);
	}
}

void kernel_store(struct kernel *kernel)
{
	struct guard_store *store = &kernel->store;

	if (store->writing) {
		pthread_join(store->thread, NULL);
		write_finish(store);
	}
	if (!store->stale)
		return;
	write_begin(kernel);
	file_write(store);
	write_finish(store);
}

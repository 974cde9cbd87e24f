/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Makes DPDK's memif driver safe against a peer that comes and goes. Runs on DPDK's interrupt
 * thread, but for what memif.h says.
 *
 * When a peer leaves, the driver unmaps the shared rings on the interrupt thread, with no regard
 * for a burst in progress, and it offers no hook before it does. So that thread is kept waiting in
 * a callback of ours, and rx and tx may enter the driver only while it is there. When anything else
 * wants the thread, the callback shuts the gate, waits for rx and tx to leave, and returns; it is
 * called again as soon as the rest has been served.
 */
#define ALLOW_EXPERIMENTAL_API /* interrupt handles, in DPDK 22.11 */
#include "memif.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <rte_interrupts.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "moonlane/clock.h"
#include "moonlane/log.h"
#include "vdev.h"

#define DEFAULT_SOCKET "/run/memif.sock"
#define REDIAL_MS 1000
#define BLIND_MS 10 /* how often to let the thread go if we cannot see what it waits for */

static struct {
	OWN_LINE bool open;
	OWN_LINE bool started; /* main thread */
	int recall_fd;	       /* readable while the interrupt thread should come to us */
	uint64_t next_redial;
	pthread_mutex_t lock; /* for the list; never taken by rx or tx */
	LIST_HEAD(, ethdev) ports;
} gate = { .lock = PTHREAD_MUTEX_INITIALIZER };

bool memif_enter(bool *inside)
{
	__atomic_store_n(inside, true, __ATOMIC_SEQ_CST);
	return __atomic_load_n(&gate.open, __ATOMIC_SEQ_CST);
}

void memif_leave(bool *inside)
{
	PUBLISH(*inside, false);
}

static void gate_shut(void)
{
	struct ethdev *ethdev;

	__atomic_store_n(&gate.open, false, __ATOMIC_SEQ_CST);
	LIST_FOREACH (ethdev, &gate.ports, memifs)
		while (__atomic_load_n(&ethdev->receiving, __ATOMIC_SEQ_CST) ||
		       __atomic_load_n(&ethdev->sending, __ATOMIC_SEQ_CST))
			usleep(1);
}

/* The interrupt thread's epoll set is the one that holds our descriptor, as the EAL entered it. */
static int gate_find_epoll(void)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLPRI, .data.fd = gate.recall_fd };
	int limit = MIN(getdtablesize(), 1 << 16);

	for (int fd = 0; fd < limit; fd++)
		if (epoll_ctl(fd, EPOLL_CTL_MOD, gate.recall_fd, &event) == 0)
			return fd;
	return -1;
}

/* The driver connects a client once, when its port starts. */
static void clients_redial(void)
{
	struct rte_eth_link link;
	struct ethdev *ethdev;

	LIST_FOREACH (ethdev, &gate.ports, memifs) {
		if (!ethdev->memif_client ||
		    (rte_eth_link_get_nowait(ethdev->port, &link) == 0 && link.link_status))
			continue;
		gate_shut();
		STAMP(ethdev->halted,
		      rte_eth_dev_stop(ethdev->port) != 0 || rte_eth_dev_start(ethdev->port) != 0);
	}
}

static void gate_hold(void *context UNUSED)
{
	eventfd_t count;

	eventfd_read(gate.recall_fd, &count);
	PUBLISH(gate.open, true);
	struct pollfd work = { .fd = gate_find_epoll(), .events = POLLIN };
	bool wanted = false;
	while (!wanted) {
		wanted = poll(&work, 1, work.fd < 0 ? BLIND_MS : REDIAL_MS) != 0 || work.fd < 0;

		pthread_mutex_lock(&gate.lock);
		if (clock_boot() >= gate.next_redial) {
			clients_redial();
			gate.next_redial = clock_boot() + REDIAL_MS * MILLISECOND;
		}
		wanted |= !PEEK(gate.open);
		if (wanted)
			gate_shut();
		pthread_mutex_unlock(&gate.lock);
	}
	eventfd_write(gate.recall_fd, 1);
}

/* The gate stays until the process ends. */
static int gate_start(void)
{
	struct rte_intr_handle *handle = rte_intr_instance_alloc(RTE_INTR_INSTANCE_F_PRIVATE);

	gate.recall_fd = eventfd(1, EFD_NONBLOCK | EFD_CLOEXEC);
	gate.started = gate.recall_fd >= 0 && handle &&
		       rte_intr_fd_set(handle, gate.recall_fd) == 0 &&
		       rte_intr_type_set(handle, RTE_INTR_HANDLE_EXT) == 0 &&
		       rte_intr_callback_register(handle, gate_hold, NULL) == 0;
	rte_intr_instance_free(handle); /* the EAL keeps a copy */
	if (gate.started)
		return 0;
	log_error("cannot watch memif connections; check the limits on memory and open files");
	if (gate.recall_fd >= 0)
		close(gate.recall_fd);
	return -ENOMEM;
}

/* Takes the lock while the interrupt thread is waiting, which keeps it so until the unlock. */
static void gate_seize(void)
{
	pthread_mutex_lock(&gate.lock);
	while (!ACQUIRE(gate.open)) {
		pthread_mutex_unlock(&gate.lock);
		usleep(100);
		pthread_mutex_lock(&gate.lock);
	}
}

/*
 * A killed server leaves its socket file, and the driver cannot bind over it. A datagram socket
 * tells the two apart unnoticed: a live listener refuses it for its type, and not for want of one.
 * Returns whether there is a live one.
 */
static bool socket_remove_stale(const char *vdev)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	struct stat status;

	if (!vdev_argument(vdev, "socket", address.sun_path, sizeof(address.sun_path)))
		snprintf(address.sun_path, sizeof(address.sun_path), DEFAULT_SOCKET);
	if (lstat(address.sun_path, &status) < 0 || !S_ISSOCK(status.st_mode))
		return false;

	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return false;
	int error = connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ? errno : 0;
	close(fd);
	if (error == ECONNREFUSED)
		unlink(address.sun_path);
	return error == EPROTOTYPE;
}

int memif_attach(struct ethdev *ethdev, const struct device_spec *spec, struct rte_mempool *pool)
{
	/* The driver still takes the role's old name. */
	ethdev->memif_client = !vdev_argument_is(spec->name, "role", "server") &&
			       !vdev_argument_is(spec->name, "role", "master");
	bool live = !ethdev->memif_client &&
		    vdev_argument_is(spec->name, "socket-abstract", "no") &&
		    socket_remove_stale(spec->name);

	int error = gate.started ? 0 : gate_start();
	if (error)
		return error;

	/* Seized, so that a client that comes early waits, and is not turned away. */
	gate_seize();
	error = ethdev_setup(ethdev, spec, pool);
	if (!error) {
		LIST_INSERT_HEAD(&gate.ports, ethdev, memifs);
		gate.next_redial = clock_boot() + REDIAL_MS * MILLISECOND;
	}
	pthread_mutex_unlock(&gate.lock);
	/* Only after a failure, since ports with different ids may share a socket. */
	if (error == -ENODEV && live)
		log_error("device %s: a server listens on its socket already; stop it, or choose "
			  "another socket or id",
			  ethdev->device.name);
	return error;
}

void memif_detach(struct ethdev *ethdev)
{
	gate_seize();
	LIST_REMOVE(ethdev, memifs);
	ethdev_teardown(ethdev);
	pthread_mutex_unlock(&gate.lock);
}

void memif_freeze(void)
{
	if (gate.started)
		gate_seize();
}

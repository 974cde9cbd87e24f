/* SPDX-License-Identifier: BSD-3-Clause */
/* The EAL and the ethdev driver, on vdevs. Run with a vdev string, it is a memif peer. */
#include <pthread.h>
#include <rte_eal.h>
#include <rte_lcore.h>
#include <signal.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "moonlane/eal.h"
#include "rig.h"

#define SOCKET "/proc/self/cwd/memif.sock" /* the driver takes no relative path */
#define SERVER "net_memif0,role=server,socket-abstract=no,bsize=16384,socket=" SOCKET
#define CLIENT "net_memif1,role=client,socket-abstract=no,bsize=16384,rsize=8,socket=" SOCKET

static const struct sample jumbo = { .udp = true, .vlan = 9, .size = 9000 - 28 };
static cpu_set_t cpus_at_start;
static bool pumping;
static uint64_t pumped;

/* Sends and receives as fast as it can. */
static void *pump(void *device)
{
	struct rte_mbuf *frames[DEVICE_BURST];

	while (PEEK(pumping)) {
		unsigned int count = device_receive(device, frames);

		rte_pktmbuf_free_bulk(frames, count);
		COUNT(pumped, count);
		if (rte_pktmbuf_alloc_bulk(rig_pool, frames, DEVICE_BURST) < 0)
			continue;
		for (unsigned int i = 0; i < DEVICE_BURST; i++)
			rte_pktmbuf_append(frames[i], 9000);
		count = device_send(device, frames, DEVICE_BURST);
		rte_pktmbuf_free_bulk(frames + count, DEVICE_BURST - count);
	}
	return NULL;
}

static int peer_run(const char *vdev)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	alarm(60);
	if (rig_start(NULL) < 0)
		return 1;
	pumping = true;
	pump(rig_open(DEVICE_VDEV, vdev, 9000));
	return 0;
}

static pid_t peer_start(const char *vdev)
{
	char program[] = "/proc/self/exe", argument[256];
	pid_t pid;

	snprintf(argument, sizeof(argument), "%s", vdev);
	assert_int_equal(posix_spawn(&pid, program, NULL, NULL,
				     (char *[]){ program, argument, NULL }, environ),
			 0);
	return pid;
}

static void peer_kill(pid_t pid)
{
	int status;

	kill(pid, SIGKILL);
	assert_int_equal(waitpid(pid, &status, 0), pid);
	assert_int_equal(WTERMSIG(status), SIGKILL);
}

static void the_eal_leaves_no_trace(void **state UNUSED)
{
	cpu_set_t cpus;

	assert_int_equal(sched_getaffinity(0, sizeof(cpus), &cpus), 0);
	assert_true(CPU_EQUAL(&cpus, &cpus_at_start));
	assert_int_equal(rte_lcore_count(), 1);
	assert_non_null(strstr(rte_eal_get_runtime_dir(), "moonlane"));
	assert_int_equal(access(rte_eal_get_runtime_dir(), F_OK), -1);
}

static void unfit_vdevs_are_refused(void **state UNUSED)
{
	const char *log = rig_refused(DEVICE_VDEV, "net_absent0,secret=sesame", 1500,
				      "net_absent0: DPDK cannot create it");

	assert_non_null(strstr(log, "DPDK: "));
	assert_null(strstr(log, "sesame"));
	rig_refused(DEVICE_VDEV, "net_memif0,role=server", 2031, "set bsize=4096");
	rig_refused(DEVICE_VDEV, "net_af_packet0,iface=x", 1965, "needs framesz from 2049");
	rig_refused(DEVICE_VDEV, "net_af_packet0,iface=x,framesz=16384", 1500, "not 16384");
	rig_refused(DEVICE_VDEV, "net_af_xdp0,iface=x", 1775, "at most 1774");
	rig_refused(DEVICE_VDEV, CLIENT, 1500, "start the memif server first");
}

static void a_vdev_names_its_kernel_interface(void **state UNUSED)
{
	struct device_spec spec = { DEVICE_VDEV, "net_af_xdp0,xiface=a,iface=eth1,busy_budget=0",
				    0 };
	char name[IFNAMSIZ];

	assert_true(device_interface(&spec, name));
	assert_string_equal(name, "eth1");
	spec.name = "net_tap0,iface=made0";
	assert_false(device_interface(&spec, name));
	assert_true(device_interface(&(struct device_spec){ DEVICE_KERNEL, "eth2", 0 }, name));
	assert_string_equal(name, "eth2");
}

static void a_ring_returns_its_frames_in_one_piece(void **state UNUSED)
{
	struct device *ring = rig_open(DEVICE_VDEV, "net_ring0", 9000);
	struct rte_mbuf *frames[DEVICE_BURST];

	rig_refused(DEVICE_VDEV, "net_ring0", 1500, "two vdevs have this name");
	assert_true(device_status(ring).link_up);
	assert_int_equal(device_arm(ring), -1);
	device_disarm(ring);
	rig_pass(ring, ring, jumbo);

	/* Two chains, of which only the second fits one mbuf. */
	for (size_t i = 0; i < 2; i++) {
		struct sample half = { .udp = true, .size = i ? 100 : 8000 };

		frames[i] = rig_frame(&half);
		assert_int_equal(rte_pktmbuf_chain(frames[i], rig_frame(&half)), 0);
	}
	assert_int_equal(device_send(ring, frames, 2), 2);
	assert_int_equal(device_receive(ring, frames), 1);
	assert_int_equal(frames[0]->data_len, 2 * 142);
	assert_int_equal(device_status(ring).rx_errors, 1);
	rte_pktmbuf_free(frames[0]);
	device_close(ring);
}

static void an_rx_interrupt_ends_a_sleep(void **state UNUSED)
{
	if (access("/dev/net/tun", W_OK) < 0) {
		print_message("there is no /dev/net/tun\n");
		skip();
	}
	struct device *tap = rig_open(DEVICE_VDEV, "net_tap0,iface=made0", 1500);
	struct device *host = rig_open(DEVICE_KERNEL, "made0", 1500);
	struct sample sample = { .size = 100 };

	for (int round = 0; round < 3; round++) {
		struct rte_mbuf *frame = rig_frame(&sample);
		int fd = device_arm(tap);

		assert_false(rig_readable(fd));
		assert_int_equal(device_send(host, &frame, 1), 1);
		WAIT_UNTIL(rig_readable(fd));
		device_disarm(tap);
		rig_expect(tap, &sample, sample.size);
	}
	device_close(host);
	device_close(tap);
}

static uint64_t mac_of(const char *vdev)
{
	struct device *device = rig_open(DEVICE_VDEV, vdev, 1500);
	uint64_t mac = 0;

	for (int i = 0; i < 6; i++)
		mac = mac << 8 | device_mac(device)[i];
	device_close(device);
	return mac;
}

static void a_random_mac_becomes_a_stable_one(void **state UNUSED)
{
	uint64_t mac = mac_of(SERVER);

	assert_int_equal(mac >> 40 & 3, 2);
	assert_int_equal(mac_of(SERVER), mac);
	assert_int_not_equal(mac_of(SERVER ",id=1"), mac);
	assert_int_equal(mac_of(SERVER ",mac=02:00:00:00:00:07"), 0x020000000007);
}

static void only_a_stale_socket_is_removed(void **state UNUSED)
{
	pid_t peer = peer_start(SERVER);

	WAIT_UNTIL(access(SOCKET, F_OK) == 0);
	/* Under another name, since the driver keeps that of a failed probe for ever. */
	rig_refused(DEVICE_VDEV, "net_memif2,role=server,socket-abstract=no,socket=" SOCKET, 1500,
		    "listens on its socket already");
	assert_int_equal(access(SOCKET, F_OK), 0);
	peer_kill(peer);
	assert_int_equal(access(SOCKET, F_OK), 0);
	device_close(rig_open(DEVICE_VDEV, SERVER, 1500));
	assert_int_equal(access(SOCKET, F_OK), -1);
}

static void memif_carries_jumbo_frames(void **state UNUSED)
{
	struct device *server = rig_open(DEVICE_VDEV, SERVER, 9000);
	struct device *client = rig_open(DEVICE_VDEV, CLIENT, 9000);

	WAIT_UNTIL(device_status(server).link_up && device_status(client).link_up);
	rig_pass(client, server, jumbo);

	/* A client offers its buffers only when it polls. */
	struct rte_mbuf *frame = rig_frame(&jumbo), *none[DEVICE_BURST];
	WAIT_UNTIL(device_receive(client, none) == 0 && device_send(server, &frame, 1) == 1);
	rig_expect(client, &jumbo, jumbo.size);
	device_close(client);
	device_close(server);
}

/* Each round waits for traffic, kills the peer in the middle of it, and starts another. */
static void peers_outlive(struct device *device, const char *vdev, pid_t peer, int rounds)
{
	pthread_t thread;

	STAMP(pumping, true);
	assert_int_equal(pthread_create(&thread, NULL, pump, device), 0);
	while (rounds-- > 0) {
		uint64_t before = PEEK(pumped);

		WAIT_UNTIL(device_status(device).link_up && PEEK(pumped) > before + 1000);
		peer_kill(peer);
		WAIT_UNTIL(!device_status(device).link_up);
		if (rounds > 0)
			peer = peer_start(vdev);
	}
	STAMP(pumping, false);
	pthread_join(thread, NULL);
	device_close(device);
}

static void a_server_outlives_its_clients(void **state UNUSED)
{
	struct device *server = rig_open(DEVICE_VDEV, SERVER, 9000);

	peers_outlive(server, CLIENT, peer_start(CLIENT), 3);
}

static void peer_kill_slowly(void *buffer UNUSED, void *peer)
{
	peer_kill(*(pid_t *)peer);
	*(pid_t *)peer = 0;
	usleep(200000); /* time for the driver to unmap its rings, if it is let */
}

/* The driver frees a frame in the middle of a burst, and this one's buffer calls us back then. */
static void a_client_may_vanish_in_the_middle_of_a_burst(void **state UNUSED)
{
	struct device *server = rig_open(DEVICE_VDEV, SERVER, 9000);
	struct rte_mbuf *frame = rte_pktmbuf_alloc(rig_pool);
	pid_t peer = peer_start(CLIENT);
	struct rte_mbuf_ext_shared_info owner = { peer_kill_slowly, &peer, 1 };
	uint8_t buffer[64] = { 0 };

	rte_pktmbuf_attach_extbuf(frame, buffer, 0, sizeof(buffer), &owner);
	rte_pktmbuf_append(frame, sizeof(buffer));
	WAIT_UNTIL(device_send(server, &frame, 1) == 1);
	assert_int_equal(peer, 0);
	WAIT_UNTIL(!device_status(server).link_up);
	device_close(server);
}

static void a_client_finds_its_server_again(void **state UNUSED)
{
	pid_t peer = peer_start(SERVER);
	struct device *client;

	WAIT_UNTIL(access(SOCKET, F_OK) == 0 &&
		   device_open(&(struct device_spec){ DEVICE_VDEV, CLIENT, 9000 }, rig_pool,
			       &client) == 0);
	peers_outlive(client, SERVER, peer, 2);
	unlink(SOCKET);
}

/* The last test, since it stops the EAL. The driver leaves an abstract socket listening. */
static void a_client_that_comes_after_the_end_is_ignored(void **state)
{
	struct sockaddr_un address = { AF_UNIX, "\0late" };
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0);

	device_close(rig_open(DEVICE_VDEV, "net_memif0,role=server,socket=late", 1500));
	rig_stop(state);
	if (connect(fd, (struct sockaddr *)&address, sizeof(address.sun_family) + 5) == 0) {
		usleep(100000); /* time for the driver to answer, or to crash, if it is let */
		assert_false(rig_readable(fd));
	}
	close(fd);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_eal_leaves_no_trace),
		cmocka_unit_test(unfit_vdevs_are_refused),
		cmocka_unit_test(a_vdev_names_its_kernel_interface),
		cmocka_unit_test(a_ring_returns_its_frames_in_one_piece),
		cmocka_unit_test(an_rx_interrupt_ends_a_sleep),
		cmocka_unit_test(a_random_mac_becomes_a_stable_one),
		cmocka_unit_test(only_a_stale_socket_is_removed),
		cmocka_unit_test(memif_carries_jumbo_frames),
		cmocka_unit_test(a_server_outlives_its_clients),
		cmocka_unit_test(a_client_may_vanish_in_the_middle_of_a_burst),
		cmocka_unit_test(a_client_finds_its_server_again),
		cmocka_unit_test(a_client_that_comes_after_the_end_is_ignored),
	};
	char folder[] = "/tmp/moonlane-test-XXXXXX";

	if (argc == 2)
		return peer_run(argv[1]);
	if (!rig_isolate())
		return RIG_SKIP;
	if (!mkdtemp(folder) || chdir(folder) < 0)
		return 1;
	sched_getaffinity(0, sizeof(cpus_at_start), &cpus_at_start);

	int failed = cmocka_run_group_tests(tests, rig_start, NULL);
	rmdir(folder);
	return failed;
}

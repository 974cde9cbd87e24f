/* SPDX-License-Identifier: BSD-3-Clause */
/* What is changed on a kernel interface, and put back after a kill, in a namespace of its own. */
#include <errno.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/personality.h>
#include <sys/socket.h>
#include <sys/utsname.h>

#include "device/af_packet/interface.h"
#include "device/af_packet/offloads.h"
#include "moonlane/util/directory.h"
#include "moonlane/util/file.h"
#include "rig.h"

#define ADD_VETH "ip link add near mtu 1400 type veth peer name far.7"
#define UDP_GRO (1U << OFFLOAD_GRO_LIST | 1U << OFFLOAD_UDP_GRO_FORWARDING)

static char directory[64];
static int fd;

static int veth_add(void **state UNUSED)
{
	snprintf(directory, sizeof(directory), "/tmp/moonlane-interface-XXXXXX");
	assert_non_null(mkdtemp(directory));
	fd = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);
	assert_true(rig_run(ADD_VETH));
	return 0;
}

/* Fails if a record is left. */
static int veth_delete(void **state UNUSED)
{
	personality(PER_LINUX);
	close(fd);
	return rig_run("ip link del near") && rmdir(directory) == 0 ? 0 : -1;
}

/* A daemon that is killed is one that never releases what this returns. */
static struct interface *claim(const char *name, unsigned int mtu)
{
	static struct interface interface;

	interface = (struct interface){ .fd = fd, .mtu = mtu };
	snprintf(interface.name, sizeof(interface.name), "%s", name);
	snprintf(interface.directory, sizeof(interface.directory), "%s", directory);
	assert_int_equal(interface_claim(&interface), 0);
	return &interface;
}

static void expect(const char *name, int mtu, bool up)
{
	struct ifreq request = { 0 };

	snprintf(request.ifr_name, IFNAMSIZ, "%s", name);
	assert_int_equal(ioctl(fd, SIOCGIFMTU, &request), 0);
	assert_int_equal(request.ifr_mtu, mtu);
	assert_int_equal(ioctl(fd, SIOCGIFFLAGS, &request), 0);
	assert_int_equal(!!(request.ifr_flags & IFF_UP), up);
}

static void every_recorded_interface_is_restored_once(void **state UNUSED)
{
	assert_true(rig_run("ip link set far.7 mtu 1300 up"));
	claim("near", 1500);
	claim("far.7", 9000);
	expect("near", 1500, true);
	expect("far.7", 9000, true);
	assert_int_equal(device_interfaces_restore(directory), 0);
	expect("near", 1400, false);
	expect("far.7", 1300, true);

	assert_true(rig_run("ip link set near mtu 2000 up"));
	assert_int_equal(device_interfaces_restore(directory), 0);
	expect("near", 2000, true);
}

static void a_later_run_takes_the_record_over_and_adds_to_it(void **state UNUSED)
{
	claim("near", 1400);
	claim("near", 1500);
	claim("near", 9000);
	assert_int_equal(interface_release(claim("near", 1500)), 0);
	expect("near", 1400, false);
}

static void what_was_not_changed_is_not_restored(void **state UNUSED)
{
	claim("near", 1400);
	assert_true(rig_run("ip link set near mtu 2000"));
	assert_int_equal(device_interfaces_restore(directory), 0);
	expect("near", 2000, false);
}

static void veth_renew(void)
{
	assert_true(rig_run("ip link del near") && rig_run(ADD_VETH));
	assert_true(rig_run("ip link set near mtu 3000 up"));
}

static void a_record_is_not_for_another_interface_of_that_name(void **state UNUSED)
{
	claim("near", 1500);
	veth_renew();
	assert_int_equal(device_interfaces_restore(directory), 0);
	expect("near", 3000, true);

	claim("near", 4000);
	assert_true(rig_run("ip link set near down"));
	claim("near", 4000);
	veth_renew();
	assert_int_equal(interface_release(claim("near", 1500)), 0);
	expect("near", 3000, true);
}

static void udp_gro_is_off_while_an_old_kernel_would_lose_it(void **state UNUSED)
{
	struct utsname kernel;

	if (!rig_run("ethtool -K near rx-gro-list on rx-udp-gro-forwarding on")) {
		print_message("needs ethtool, and Linux 5.12\n");
		skip();
	}
	assert_int_equal(uname(&kernel), 0);
	claim("near", 1500);
	assert_int_equal(offloads_active(fd, "near"),
			 strverscmp(kernel.release, "6.2") < 0 ? 0 : UDP_GRO);

	assert_int_not_equal(personality(UNAME26), -1); /* the kernel now calls itself 2.6 */
	claim("near", 1500);
	assert_int_equal(offloads_active(fd, "near"), 0);
	claim("near", 1500);
	assert_int_equal(device_interfaces_restore(directory), 0);
	assert_int_equal(offloads_active(fd, "near"), UDP_GRO);

	assert_true(rig_run("ethtool -K near rx-gro-list off"));
	assert_int_equal(interface_release(claim("near", 1500)), 0);
	assert_int_equal(offloads_active(fd, "near"), 1U << OFFLOAD_UDP_GRO_FORWARDING);
	assert_int_equal(offloads_switch(fd, "near", 1U << OFFLOAD_LRO, true), -EOPNOTSUPP);
}

/* A macvlan's MTU cannot exceed its parent's. */
static void a_failure_keeps_its_record_and_stops_no_other(void **state UNUSED)
{
	assert_true(rig_run("ip link add child link far.7 mtu 1300 type macvlan"));
	claim("child", 1400);
	claim("near", 1500);
	assert_true(rig_run("ip link set far.7 mtu 1200"));
	rig_log_begin();
	int error = device_interfaces_restore(directory);
	assert_non_null(strstr(rig_log_end(), "child: cannot restore its settings"));
	assert_int_equal(error, -EINVAL);
	expect("near", 1400, false);

	assert_true(rig_run("ip link set far.7 mtu 1500"));
	assert_int_equal(device_interfaces_restore(directory), 0);
	expect("child", 1300, false);
}

static void a_damaged_record_is_reported_once(void **state UNUSED)
{
	static const char *const texts[] = { "", "index", "index 2 mtu 1280\n",
					     "index 2 mtu -1 down 0 offloads 0\n" };

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
		assert_int_equal(file_replace(directory, "near.interface", texts[i]), 0);
		assert_int_equal(device_interfaces_restore(directory), -EBADMSG);
		assert_int_equal(device_interfaces_restore(directory), 0);
	}
	assert_int_equal(file_replace(directory, "near.interface", texts[1]), 0);
	assert_int_equal(interface_release(claim("near", 1500)), 0);
	expect("near", 1400, false);
}

static void other_files_stay(void **state UNUSED)
{
	char path[PATH_MAX];

	assert_int_equal(file_replace(directory, "lock", ""), 0);
	assert_int_equal(device_interfaces_restore(directory), 0);
	snprintf(path, sizeof(path), "%s/lock", directory);
	assert_int_equal(unlink(path), 0);
}

static void without_the_directory_a_clean_exit_still_restores(void **state UNUSED)
{
	assert_int_equal(rmdir(directory), 0);
	assert_int_equal(device_interfaces_restore(directory), 0);
	rig_log_begin();
	struct interface *interface = claim("near", 1500);
	assert_non_null(strstr(rig_log_end(), "only a clean exit"));
	assert_int_equal(interface_release(interface), 0);
	expect("near", 1400, false);
	assert_int_equal(directory_make(directory), 0);
}

#define VETH_TEST(test) cmocka_unit_test_setup_teardown(test, veth_add, veth_delete)

int main(void)
{
	const struct CMUnitTest tests[] = {
		VETH_TEST(every_recorded_interface_is_restored_once),
		VETH_TEST(a_later_run_takes_the_record_over_and_adds_to_it),
		VETH_TEST(what_was_not_changed_is_not_restored),
		VETH_TEST(a_record_is_not_for_another_interface_of_that_name),
		VETH_TEST(udp_gro_is_off_while_an_old_kernel_would_lose_it),
		VETH_TEST(a_failure_keeps_its_record_and_stops_no_other),
		VETH_TEST(a_damaged_record_is_reported_once),
		VETH_TEST(other_files_stay),
		VETH_TEST(without_the_directory_a_clean_exit_still_restores),
	};

	return rig_isolate() ? cmocka_run_group_tests(tests, NULL, NULL) : RIG_SKIP;
}

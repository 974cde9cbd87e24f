/* SPDX-License-Identifier: BSD-3-Clause */
/* SaveConfig: writes a running tunnel into its files. The helper's only thread. */
#include "save.h"

#include <errno.h>
#include <ifaddrs.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "moonlane/util/file.h"
#include "moonlane/util/trust.h"
#include "moonlane/util/unix_socket.h"

#define ANSWER_MAX (2 * (size_t)CONFIG_BYTES_MAX)
#define ANSWER_END "errno=0\n\n"
#define ANSWER_SECONDS 20

char *daemon_ask(const char *tunnel)
{
	char path[sizeof("/var/run/wireguard/.sock") + IFNAMSIZ], *answer;
	size_t len = 0;
	ssize_t got;
	int fd;

	snprintf(path, sizeof(path), "/var/run/wireguard/%s.sock", tunnel);
	fd = unix_connect(path, 0);
	if (fd < 0)
		return NULL;
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ ANSWER_SECONDS, 0 },
		   sizeof(struct timeval));
	answer = calloc(ANSWER_MAX + 1, 1);
	send(fd, "get=1\n\n", strlen("get=1\n\n"), MSG_NOSIGNAL);
	while (answer && (got = read(fd, answer + len, ANSWER_MAX - len)) > 0)
		len += (size_t)got;
	close(fd);
	return answer;
}

static bool line_is_setting(const char *line)
{
	static const char *const others[] = { "last_handshake_time_",
					      "rx_bytes=", "tx_bytes=", "errno=" };

	for (size_t i = 0; i < ARRAY_SIZE(others); i++)
		if (strncmp(line, others[i], strlen(others[i])) == 0)
			return false;
	/* A tunnel may be without a key, but no request may ask for that. */
	return *line && strcmp(line, "private_key=00000000000000000000000000000000"
				     "00000000000000000000000000000000") != 0;
}

bool answer_read(const struct config *config, char *answer, struct config_tunnel *running,
		 FILE *report)
{
	static const char start[] = "set=1\nreplace_peers=true";
	size_t len = strlen(answer);
	char *request = malloc(sizeof(start) + len + 1), *end;
	bool done = request && len >= strlen(ANSWER_END) &&
		    strcmp(answer + len - strlen(ANSWER_END), ANSWER_END) == 0;

	*running = (struct config_tunnel){ 0 };
	if (done) {
		end = stpcpy(request, start);
		for (char *line; (line = strsep(&answer, "\n"));)
			if (line_is_setting(line))
				end = stpcpy(stpcpy(end, "\n"), line);
		done = config_tunnel_edit(config, config->tunnels, request, running, report);
	} else {
		fputs("cannot read the daemon's answer to its end\n", report);
	}
	free(request);
	return done;
}

static struct addr addr_of(const struct sockaddr *address)
{
	if (address->sa_family == AF_INET)
		return addr_from(AF_INET, &((const struct sockaddr_in *)address)->sin_addr);
	return addr_from(AF_INET6, &((const struct sockaddr_in6 *)address)->sin6_addr);
}

/* Link-local addresses count only if the file has them, since the daemon adds one of its own. */
static void address_take(const struct ifaddrs *entry, const struct config_tunnel *old,
			 struct prefix_list *found)
{
	struct prefix address = { addr_of(entry->ifa_addr), 0 };
	struct addr mask = addr_of(entry->ifa_netmask);

	for (size_t i = 0; i < ARRAY_SIZE(mask.words); i++)
		address.len += (uint32_t)__builtin_popcount(mask.words[i]);
	if (address.addr.family == AF_INET || !IN6_IS_ADDR_LINKLOCAL(address.addr.words) ||
	    prefixes_have(old->addresses.items, old->addresses.count, &address))
		found->items[found->count++] = address;
}

static unsigned int mtu_read(const struct config_tunnel *old)
{
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct ifreq request = { .ifr_mtu = (int)old->mtu };

	memcpy(request.ifr_name, old->name, IFNAMSIZ);
	if (fd >= 0) {
		ioctl(fd, SIOCGIFMTU, &request);
		close(fd);
	}
	return (unsigned int)MAX(MTU_MIN, MIN(request.ifr_mtu, MTU_MAX - TUNNEL_OVERHEAD));
}

/* The kernel lists addresses in an order of its own, which is no change. */
static bool interface_read(const struct config_tunnel *old, struct config_tunnel *running)
{
	struct prefix_list found = { calloc(ADDRESSES_MAX, sizeof(struct prefix)), 0 };
	unsigned int ifindex = if_nametoindex(old->name); /* an address may have a label instead */
	struct ifaddrs *list;
	bool same;

	if (!found.items || getifaddrs(&list) != 0) {
		free(found.items);
		return false;
	}
	for (struct ifaddrs *each = list; each && found.count < ADDRESSES_MAX;
	     each = each->ifa_next)
		if (if_nametoindex(each->ifa_name) == ifindex && each->ifa_addr &&
		    each->ifa_netmask)
			address_take(each, old, &found);
	freeifaddrs(list);
	same = found.count == old->addresses.count;
	for (size_t i = 0; same && i < found.count; i++)
		same = prefixes_have(old->addresses.items, old->addresses.count, &found.items[i]);
	free(same ? found.items : running->addresses.items);
	if (!same)
		running->addresses = found;
	running->mtu = mtu_read(old);
	return true;
}

static bool file_save(const char *path, const struct config_tunnel *old,
		      const struct config_tunnel *running, FILE *report)
{
	struct distrust distrust = path_distrust(path);
	char *text;
	int error;

	if (!config_file_save(path, old, running, &text, report))
		return false;
	if (!text)
		return true;
	error = distrust.text[0] ? -EPERM : file_rewrite(path, text);
	free(text);
	if (error)
		fprintf(report, "cannot write %s: %s\n", path,
			distrust.text[0] ? distrust.text : strerror(-error));
	return !error;
}

bool tunnel_save(const struct config *config, FILE *report)
{
	const struct config_tunnel *old = config->tunnels;
	struct config_tunnel running = { 0 };
	char *answer = daemon_ask(old->name);
	bool read = answer && answer_read(config, answer, &running, report), done;

	if (!answer)
		fputs("the tunnel is not up\n", report);
	if (read && !interface_read(old, &running)) {
		fprintf(report, "cannot list the addresses: %s\n", strerror(errno));
		read = false;
	}
	done = read;
	/* The first is moonlane.conf. */
	for (size_t i = 1; read && i < config->file_count; i++)
		done &= file_save(config->files[i], old, &running, report);
	config_tunnel_clear(&running);
	free(answer);
	return done;
}

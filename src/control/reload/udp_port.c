/* SPDX-License-Identifier: BSD-3-Clause */
/* Gives each tunnel its UDP port, in the kernel and in the fast path. Control thread. */
#include "udp_port.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

/* Takes the port in both families. Returns the socket or a negative errno. */
static int port_reserve(unsigned int *port)
{
	union {
		struct sockaddr any;
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
	} address = { .v6 = { .sin6_family = AF_INET6, .sin6_port = htons((uint16_t)*port) } };
	socklen_t len = sizeof(address);
	int fd = socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0), none = 0, error;

	if (fd < 0 && errno == EAFNOSUPPORT) {
		address.any.sa_family = AF_INET;
		fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	}
	if (fd < 0)
		return -errno;
	setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &none, sizeof(none));
	setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &none, sizeof(none));
	if (bind(fd, &address.any, len) == 0 && getsockname(fd, &address.any, &len) == 0) {
		*port = ntohs(address.v4.sin_port);
		return fd;
	}
	error = -errno;
	close(fd);
	return error;
}

int udp_port_prepare(struct udp_port *port, const struct control_tunnel *tunnel,
		     const struct config_tunnel *config)
{
	const struct registry *registry = tunnel->registry;
	unsigned int holder = registry->state->listeners[htons((uint16_t)config->listen_port)];
	const struct control_tunnel *from = holder ? registry->tunnels[holder - 1] : NULL;

	*port = (struct udp_port){ -1, config->listen_port };
	if (tunnel->config && tunnel->config->listen_port == config->listen_port)
		return 0;
	/*
	 * A tunnel may take over another's configured port, but not one that was picked at random.
	 */
	if (from && (from == tunnel || from->config->listen_port))
		port->socket = fcntl(from->socket, F_DUPFD_CLOEXEC, 0);
	if (port->socket < 0)
		port->socket = port_reserve(&port->number);
	if (port->socket >= 0)
		return 0;
	log_error("%s: cannot take UDP port %u: %s; stop what uses it, or change ListenPort",
		  config->name, config->listen_port, strerror(-port->socket));
	return port->socket;
}

bool udp_port_commit(struct udp_port *port, struct control_tunnel *tunnel)
{
	bool changed = port->number != tunnel->listen_port;

	if (port->socket < 0)
		return false;
	/* A port that stays must not close for even a moment. */
	if (changed)
		udp_port_release(tunnel);
	else
		close(tunnel->socket);
	tunnel->socket = port->socket;
	tunnel->listen_port = port->number;
	port->socket = -1;
	WRITE_ONCE(tunnel->registry->state->listeners[htons((uint16_t)port->number)],
		   tunnel->id + 1);
	return changed;
}

void udp_port_release(struct control_tunnel *tunnel)
{
	uint16_t *listener =
		&tunnel->registry->state->listeners[htons((uint16_t)tunnel->listen_port)];

	if (*listener == tunnel->id + 1)
		WRITE_ONCE(*listener, 0);
	if (tunnel->socket >= 0)
		close(tunnel->socket);
}

/* SPDX-License-Identifier: BSD-3-Clause */
/* The configuration, as read from its files. Main thread, then control thread. */
#pragma once

#include <net/if.h>
#include <sched.h>
#include <stdio.h>

#include "moonlane/config/rule.h"
#include "moonlane/net/addr.h"
#include "moonlane/wg/session.h"

#define CONFIG_DEFAULT_PATH "/etc/moonlane/moonlane.conf"
#define CONFIG_RUNTIME_DIR "/run/moonlane"
#define CONFIG_STATE_DIR "/var/lib/moonlane"

#define PORTS_MAX 32
#define TUNNELS_MAX 256
#define PEERS_MAX 32767		    /* in all tunnels together */
#define PREFIXES_MAX 1000000	    /* likewise */
#define CONFIG_BYTES_MAX (64 << 20) /* in all files together */
#define ADDRESSES_MAX 256	    /* on one port or tunnel */
#define PEER_NAME_MAX 63	    /* bytes */
#define WORKERS_MAX 62
#define MTU_MIN 576
#define MTU_MAX 9702
#define TUNNEL_OVERHEAD 80	       /* IPv6, UDP and WireGuard */
#define BANDWIDTH_MIN UINT64_C(100000) /* bits a second */
#define BANDWIDTH_MAX UINT64_C(1000000000000)

enum mode {
	MODE_SINGLE,
	MODE_PIPELINE,
};

enum role {
	ROLE_LAN = 1,
	ROLE_WAN = 2,
	ROLE_BOTH = ROLE_LAN | ROLE_WAN,
};

enum device_kind {
	DEVICE_PCI,
	DEVICE_KERNEL,
	DEVICE_VDEV,
};

enum dscp {
	DSCP_UNSET,
	DSCP_HIDE,
	DSCP_COPY,
};

/* A device to open. Ports on VLANs may share one. */
struct device_spec {
	enum device_kind kind;
	const char *name; /* as `Device` gives it */
	unsigned int mtu; /* the largest of its ports; a VLAN tag comes on top */
	bool two_senders; /* it gets a second tx queue, if it can have one */
};

/* One of the driver's arguments behind a PCI address. Either part is cut short if it is too long.
 */
struct config_argument {
	char key[64], value[64];
};

/* Reads the argument behind the comma at *rest, and moves on. False if there is no more. */
bool config_argument_next(const char **rest, struct config_argument *argument);

/* Where something was written. */
struct config_place {
	const char *file;
	unsigned int line;
};

struct prefix_list {
	struct prefix *items;
	size_t count;
};

struct config_route {
	struct prefix prefix;
	struct addr via;
	unsigned int line;
};

struct config_port {
	struct config_place place;
	char name[IFNAMSIZ];
	enum role role;
	enum device_kind kind;
	char *device; /* a PCI address is in full and in lower case; ports on VLANs may share it */
	struct prefix_list addresses; /* with their host bits */
	struct addr gateways[2];      /* IPv4, IPv6; family 0 if none */
	unsigned int mtu;	      /* 1500 unless given */
	unsigned int vlan;	      /* 0 for untagged */
	bool transit;		      /* a wan port passes new connections on to a LAN */
	uint64_t bandwidth;	      /* bits a second; 0 if its output is not shaped */
	struct config_route *routes;
	size_t route_count;

	/* A reload takes these from the running port and device. */
	unsigned int id;	 /* at the start, its position in the file */
	unsigned int device_mtu; /* the largest MTU on its device, when that was opened */
};

/* The port's device, as if no other port shared it. */
static inline struct device_spec config_port_spec(const struct config_port *port)
{
	return (struct device_spec){ .kind = port->kind, .name = port->device, .mtu = port->mtu };
}

struct config_peer {
	struct config_place place;
	char *name;
	uint8_t public_key[WG_KEY_LEN];
	uint8_t preshared_key[WG_KEY_LEN]; /* zero if none */
	struct prefix_list allowed_ips;	   /* masked, and without duplicates */
	struct endpoint endpoint;	   /* family 0 if none, or if it has a name */
	char *endpoint_name;		   /* a DNS name, for endpoint.port; or NULL */
	char endpoint_zone[IFNAMSIZ]; /* the interface of a link-local endpoint, or its index */
	bool endpoint_insisted;	      /* wg(8) has just set it, so it overrides a learned one */
	bool from_file;
	unsigned int persistent_keepalive; /* seconds; 0 for off */
	unsigned int mtu;		   /* 0 for the tunnel's */
	enum dscp dscp;			   /* unset for the tunnel's */
	struct rule_list *rules;
};

enum hook_kind {
	HOOK_PRE_UP,
	HOOK_POST_UP,
	HOOK_PRE_DOWN,
	HOOK_POST_DOWN,
	HOOK_KINDS,
};

/* Only the helper has the commands themselves. memcmp compares two of these. */
struct config_hooks {
	unsigned int counts[HOOK_KINDS];
	uint8_t digests[HOOK_KINDS][16];
	unsigned int route_editors;	  /* the PostUp lines that run `ip route` for a change */
	unsigned int ipv6_editors;	  /* those of them that may mean IPv6 */
	unsigned int port_readers;	  /* the up hooks that ask wg(8) for the port */
	unsigned int listen_port, fwmark; /* the file's, if up hooks may have put them into rules */
};

struct config_tunnel {
	struct config_place place;
	char name[IFNAMSIZ];
	uint8_t private_key[WG_KEY_LEN]; /* zero until a hook sets it, if the file has none */
	unsigned int listen_port;	 /* 0 for any */
	struct addr listen_address;	 /* family 0 for any */
	struct prefix_list addresses;	 /* with their host bits */
	unsigned int mtu;		 /* its uplink's less TUNNEL_OVERHEAD unless given */
	bool table;			 /* AllowedIPs become routes */
	uint32_t table_id;		 /* in this routing table; 0 for `auto` */
	uint32_t fwmark;		 /* of the encrypted packets; 0 for none */
	uint32_t file_fwmark;		 /* as it was before wg(8) changed it */
	enum dscp dscp;
	bool mtu_given;
	bool save; /* SaveConfig */
	struct config_hooks hooks;
	/* AllowedIPs that PostUp has added, and those that it has removed. Sorted. */
	struct prefix_list unrouted, still_routed;
	struct rule_list *rules;
	struct config_peer *peers;
	size_t peer_count;
	/*
	 * Peers of the files that wg(8) has removed. They keep Name, MTU, DSCP and Filter, which wg
	 * cannot set, in case it adds them again.
	 */
	struct config_peer *absent;
	size_t absent_count;
};

/* All defaults are filled in, `auto` is decided, and paths are absolute. */
struct config {
	char *path;
	enum mode mode;
	cpu_set_t cores;
	unsigned int workers;
	char *crypto;
	bool busy_poll;
	unsigned int flows;	 /* how many learned flows are kept; 0 for none */
	bool firewall_bypass;	 /* tunnel traffic skips the host's netfilter and policy rules */
	struct endpoint metrics; /* family 0 for off */
	char *runtime_dir;
	char *state_dir;
	char *tunnels_dir;
	unsigned int hook_timeout; /* seconds */
	struct config_port *ports;
	size_t port_count;
	unsigned int next_port_id;     /* ids are given in turn, so that a freed one rests */
	unsigned int buffer_mtu;       /* the packet buffers hold at least that much */
	struct config_tunnel *tunnels; /* by name */
	size_t tunnel_count;
	char **files; /* the names that places point at */
	size_t file_count;
	/*
	 * After a reload: how many changes to moonlane.conf need a restart, and the first of them
	 * as text.
	 */
	unsigned int restart_count;
	char restart_reason[64];
	bool ports_wait; /* one of them concerns a port, so all ports stay as they are */
};

/* The port's device, for all the ports that share it. */
static inline struct device_spec config_device_spec(const struct config *config,
						    const struct config_port *port)
{
	return (struct device_spec){ port->kind, port->device, port->device_mtu,
				     CPU_COUNT(&config->cores) > 1 };
}

#define CONFIG_PORTS_FOREACH(port, config)                       \
	for (const struct config_port *(port) = (config)->ports; \
	     (port) < (config)->ports + (config)->port_count; (port)++)

enum config_scope {
	CONFIG_ALL,
	CONFIG_MACHINE, /* moonlane.conf alone, without the tunnels */
	CONFIG_LOCATE,	/* likewise, but despite errors, to find a running daemon */
};

/* Writes every error and warning to `report`, unless that is NULL. Returns NULL on an error. */
struct config *config_load(const char *path, enum config_scope scope, FILE *report);
/*
 * For the helper: reads moonlane.conf and one tunnel, and refuses hooks that others than root can
 * change. Writes a line to `hooks` for each: its kind, its line's number and its command.
 */
struct config *config_load_tunnel(const char *path, const char *name, FILE *hooks, FILE *report);
/* Wipes the secrets too. */
void config_free(struct config *config);

/*
 * Reads the files of a running daemon again. Warns of each change that takes a restart, and fits
 * the tunnels to the ports that will be running. Refuses to lose them all to a missing directory.
 */
struct config *config_reload(const struct config *running, FILE *report);
/*
 * Exchanges the tunnels, the file names, HookTimeout and the restart fields of two configurations.
 * Pointers to tunnels stay valid.
 */
void config_tunnels_swap(struct config *a, struct config *b);
void config_ports_swap(struct config *a, struct config *b);
/*
 * Makes a copy of one of the running tunnels, changed as a `set` request of wg(8) says, and checks
 * it as a file. `text` lacks the blank line, and is cut up. On failure the copy is empty.
 */
bool config_tunnel_edit(const struct config *running, const struct config_tunnel *tunnel,
			char *text, struct config_tunnel *edited, FILE *report);
/*
 * Lists the keys and the prefixes that such a request names, and checks nothing else. Returns false
 * if it also changes the tunnel itself, or names more than there is room for.
 */
struct request_subjects {
	uint8_t keys[64][WG_KEY_LEN];
	struct prefix prefixes[1024];
	size_t key_count, prefix_count;
};
bool config_request_subjects(const char *text, struct request_subjects *subjects);
/* These wipe the secrets too. */
void config_peer_clear(struct config_peer *peer);
void config_tunnel_clear(struct config_tunnel *tunnel);

/* For an edit by PostUp: gives it the routes of the original. False if memory is short. */
bool config_tunnel_keep_routes(struct config_tunnel *edited, const struct config_tunnel *original);
/* Lists the AllowedIPs that get routes, in memory from malloc. False if that is short. */
bool config_routed_list(const struct config_tunnel *tunnel, struct prefix_list *routed);
/*
 * Makes the text that one of the files of `old` must have to say what `new` does. It is from
 * malloc, or NULL if the file says so already.
 */
bool config_file_save(const char *path, const struct config_tunnel *old,
		      const struct config_tunnel *new, char **text, FILE *report);

struct bandwidth_text {
	char text[24];
};

/* As one would write it in a file: 95M. */
struct bandwidth_text bandwidth_text(uint64_t bandwidth);

/* The port of that name, or NULL. */
const struct config_port *config_port_named(const struct config *config, const char *name);
/* The first port on that device, or NULL. */
const struct config_port *config_port_on(const struct config *config, const char *device);
/* Empty if a reload has removed the port. */
const char *config_port_name(const struct config *config, unsigned int id);
bool config_routes_hold(const struct config_route *routes, size_t count,
			const struct config_route *route);
bool config_copies_dscp(const struct config_tunnel *tunnel, const struct config_peer *peer);
bool interface_name_valid(const char *name);
bool config_port_has(const struct config_port *port, const struct addr *addr);
bool config_port_has_ipv6(const struct config_port *port);
bool config_has_key(const struct config_tunnel *tunnel);
bool config_has_hooks(const struct config_tunnel *tunnel);
size_t config_prefix_count(const struct config_tunnel *tunnel);
/* By its public key. NULL if there is none. */
const struct config_peer *config_peer_find(const struct config_tunnel *tunnel, const uint8_t *key);
/* No file may name it: it has copies of the default routes, for a full tunnel's exceptions. */
#define TABLE_COPIES 7751820

/* The routing table for the AllowedIPs, or 0 for `Table = off`. */
uint32_t config_route_table(const struct config_tunnel *tunnel);
/*
 * Whether a /0 or /1 gets a separate table and policy rules. With `Table = main` it does so
 * only if its peer's Endpoint is a name, as DNS could not go round a plain route.
 */
bool config_has_full_tunnel_rules(const struct config_tunnel *tunnel);
/* The number of that table for a /0, or 0 for any. */
uint32_t config_full_tunnel_table(const struct config_tunnel *tunnel);
bool config_endpoints_equal(const struct config_peer *a, const struct config_peer *b);
/* In the same order, too. */
bool prefixes_equal(const struct prefix_list *a, const struct prefix_list *b);

/* SPDX-License-Identifier: BSD-3-Clause */
/* Mends lengths and checksums, and seals, as far as the input's flags ask. */
#include <sodium.h>

#include "rig.h"

/* The length of the header, or 0 if there is none to mend. */
static unsigned int header_len(const uint8_t *ip, unsigned int len)
{
	unsigned int header = len ? ip_header_len(ip_family(ip), ip) : 0;

	return header >= sizeof(struct ipv4) && header <= len ? header : 0;
}

static void header_mend(uint8_t *ip, unsigned int len, unsigned int flags)
{
	if (flags & CRAFT_LENGTHS && ip_family(ip) == AF_INET)
		((struct ipv4 *)ip)->length = htons(len);
	else if (flags & CRAFT_LENGTHS)
		((struct ipv6 *)ip)->payload_length = htons(len - sizeof(struct ipv6));
	if (flags & CRAFT_IP_CHECKSUM && ip_family(ip) == AF_INET)
		ipv4_checksum_set(ip);
}

static void header_vary(uint8_t *ip, unsigned int turn, bool destination)
{
	unsigned int family = ip_family(ip);
	uint8_t *end = ip + family_header_len(family) - sizeof(uint16_t);

	if (family == AF_INET)
		((struct ipv4 *)ip)->id += turn;
	if (destination)
		store16(end, htons(ntohs(load16(end)) + turn));
}

/* The inner packet's own length says how much is padding, unless that is too much or too little. */
static void inner_mend(uint8_t *ip, unsigned int text_len, unsigned int turn)
{
	unsigned int len;

	if (!header_len(ip, text_len))
		return;
	len = ip_length(ip_family(ip), ip, text_len);
	header_vary(ip, turn, ip[1] & CRAFT_SPREAD);
	header_mend(ip, len ? len : text_len, CRAFT_LENGTHS | CRAFT_IP_CHECKSUM);
}

static void message_seal(uint8_t *message, unsigned int text_len, unsigned int flags,
			 unsigned int turn)
{
	const struct wg_session *session = &site_sessions[message[4] % SITE_PEERS];
	uint8_t nonce[crypto_aead_chacha20poly1305_ietf_NPUBBYTES] = { 0 };
	uint8_t *text = message + WG_DATA_HEADER_LEN;

	store64(message + 8, htole64(le64toh(load64(message + 8)) + turn));
	memcpy(nonce + 4, message + 8, sizeof(uint64_t));
	if (flags & CRAFT_INNER)
		inner_mend(text, text_len, turn);
	crypto_aead_chacha20poly1305_ietf_encrypt(text, NULL, text, text_len, NULL, 0, NULL, nonce,
						  session->open.key);
	text[text_len] ^= !!(flags & CRAFT_FORGE);
}

static void transport_mend(uint8_t *ip, uint8_t *header, unsigned int len, unsigned int flags)
{
	uint8_t protocol = ip_next_header(ip_family(ip), ip);
	struct udp *udp = (void *)header;

	if (protocol == IPPROTO_UDP && flags & CRAFT_LENGTHS)
		udp->length = htons(len);
	if (!(flags & CRAFT_CHECKSUM))
		return;
	if (protocol == IPPROTO_UDP && ntohs(udp->length) <= len) {
		udp->checksum = 0;
		udp_checksum_set(ip, udp);
	} else if (protocol == IPPROTO_ICMP || protocol == IPPROTO_ICMPV6) {
		store16(header + 2, 0);
		store16(header + 2, protocol == IPPROTO_ICMP
					    ? ~checksum_fold(checksum_sum(header, len))
					    : transport_checksum(ip, protocol, header, len));
	}
}

unsigned int craft_packet(uint8_t *ip, unsigned int len, unsigned int flags, unsigned int turn)
{
	unsigned int header = header_len(ip, len), message = header + sizeof(struct udp);

	if (!header)
		return len;
	turn = flags & CRAFT_VARY ? turn : 0;
	header_vary(ip, turn, !(flags & CRAFT_SEAL) && ip[1] & CRAFT_SPREAD);
	if (flags & CRAFT_SEAL && len >= message + WG_DATA_HEADER_LEN) {
		message_seal(ip + message, len - message - WG_DATA_HEADER_LEN, flags, turn);
		len += AEAD_TAG_LEN;
	}
	if (len >= message)
		transport_mend(ip, ip + header, len - header, flags);
	header_mend(ip, len, flags);
	return len;
}

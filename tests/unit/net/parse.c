/* SPDX-License-Identifier: BSD-3-Clause */
/* What the parser reports about tags, options and extension headers, whole and cut short. */
#include "moonlane/net/parse.h"

#include "sample.h"

struct chain {
	uint8_t first, bytes[48];
	unsigned int len;
	struct ip_headers want;
};

/* clang-format off */
static const struct chain chains[] = {
	{ IPPROTO_UDP, { 0 }, 0, { .payload = 40, .destination = 24, .protocol = IPPROTO_UDP } },
	{ IPPROTO_MH, { 0 }, 0, { .payload = 40, .destination = 24, .protocol = IPPROTO_MH } },
	{ IPPROTO_HOPOPTS, { IPPROTO_DSTOPTS, 0, [8] = IPPROTO_TCP, 1 }, 24,
	  { .payload = 64, .destination = 24, .protocol = IPPROTO_TCP } },
	{ IPPROTO_AH, { IPPROTO_TCP, 1 }, 12,
	  { .payload = 52, .destination = 24, .protocol = IPPROTO_TCP, .authenticated = true } },
	/* Segment routing: at its last segment, and before it. Then a type that we cannot read. */
	{ IPPROTO_ROUTING, { IPPROTO_TCP, 2, 4, 0 }, 24,
	  { .payload = 64, .destination = 24, .protocol = IPPROTO_TCP } },
	{ IPPROTO_ROUTING, { IPPROTO_TCP, 2, 4, 1 }, 24,
	  { .payload = 64, .destination = 48, .protocol = IPPROTO_TCP, .segments_left = true } },
	{ IPPROTO_ROUTING, { IPPROTO_ROUTING, 2, 0, 1, [24] = IPPROTO_TCP, 2, 4, 1 }, 48,
	  { .payload = 88, .protocol = IPPROTO_TCP, .segments_left = true } },
	/* A first fragment's headers are walked, and a later one's data is not. */
	{ IPPROTO_FRAGMENT, { IPPROTO_DSTOPTS, 0, 0, 1, [8] = IPPROTO_UDP }, 16,
	  { .payload = 56, .destination = 24, .protocol = IPPROTO_UDP, .fragment = true,
	    .more_fragments = true, .fragmented_extension = true } },
	{ IPPROTO_FRAGMENT, { IPPROTO_DSTOPTS, 0, 0, 16 }, 8,
	  { .payload = 48, .destination = 24, .protocol = IPPROTO_DSTOPTS, .fragment = true,
	    .fragment_offset = 16 } },
};
/* clang-format on */

static struct ip_headers chain_parse(const struct chain *chain, unsigned int len)
{
	struct sample packet = sample_new(AF_INET6, chain->first, len);
	struct ip_headers headers;

	memcpy(packet.ip + sizeof(struct ipv6), chain->bytes, len);
	headers = ip_parse(packet.ip, packet.len);
	free(packet.ip);
	return headers;
}

static void extension_headers_are_reported(void **state UNUSED)
{
	for (const struct chain *chain = chains; chain < chains + ARRAY_SIZE(chains); chain++) {
		struct ip_headers got = chain_parse(chain, chain->len);

		assert_false(got.cut_short);
		assert_int_equal(got.payload, chain->want.payload);
		assert_int_equal(got.destination, chain->want.destination);
		assert_int_equal(got.protocol, chain->want.protocol);
		assert_int_equal(got.fragment, chain->want.fragment);
		assert_int_equal(got.fragment_offset, chain->want.fragment_offset);
		assert_int_equal(got.more_fragments, chain->want.more_fragments);
		assert_int_equal(got.fragmented_extension, chain->want.fragmented_extension);
		assert_int_equal(got.segments_left, chain->want.segments_left);
		assert_int_equal(got.authenticated, chain->want.authenticated);
		for (unsigned int len = 0; len < chain->len; len++)
			assert_true(chain_parse(chain, len).cut_short);
	}
}

static void tags_are_skipped_within_the_frame(void **state UNUSED)
{
	static const uint8_t frame[22] = { [12] = 0x88, 0xa8, 0, 1, 0x81, 0, 0xe0, 2, 0x86, 0xdd };
	size_t payload;

	assert_int_equal(ether_parse(frame, sizeof(frame), &payload), TYPE_IPV6);
	assert_int_equal(payload, sizeof(frame));
	for (size_t len = 0; len < sizeof(frame); len++)
		assert_int_equal(ether_parse(frame, len, &payload), 0);
	assert_true(ether_is_tagged(frame + VLAN_LEN, ETHER_LEN + VLAN_LEN));
	assert_false(ether_is_tagged(frame + VLAN_LEN, ETHER_LEN + VLAN_LEN - 1));
	assert_int_equal(ether_vlan(frame + VLAN_LEN), 2);
}

static void a_tcp_header_must_fit(void **state UNUSED)
{
	uint8_t tcp[24] = { [12] = 6 << 4 };

	assert_int_equal(tcp_header_len(tcp, sizeof(tcp)), sizeof(tcp));
	assert_int_equal(tcp_header_len(tcp, sizeof(tcp) - 1), 0);
	tcp[12] = 4 << 4;
	assert_int_equal(tcp_header_len(tcp, sizeof(tcp)), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(extension_headers_are_reported),
		cmocka_unit_test(tags_are_skipped_within_the_frame),
		cmocka_unit_test(a_tcp_header_must_fit),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

/* SPDX-License-Identifier: BSD-3-Clause */
/* spray FIRST COUNT: sends datagrams to COUNT IPv4 addresses in turn, flat out, for a minute. */
#include <arpa/inet.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	struct sockaddr_in to = { .sin_family = AF_INET, .sin_port = htons(9) };
	int fd = socket(AF_INET, SOCK_DGRAM, 0);
	uint32_t first, count;

	if (fd < 0 || argc != 3 || inet_pton(AF_INET, argv[1], &to.sin_addr) != 1)
		return EXIT_FAILURE;
	first = ntohl(to.sin_addr.s_addr);
	count = (uint32_t)strtoul(argv[2], NULL, 10);
	if (!count)
		return EXIT_FAILURE;
	alarm(60);
	for (uint32_t i = 0;; i++) {
		to.sin_addr.s_addr = htonl(first + i % count);
		sendto(fd, "anyone?", 7, 0, (struct sockaddr *)&to, sizeof(to));
	}
}

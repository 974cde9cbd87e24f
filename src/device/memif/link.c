/* SPDX-License-Identifier: BSD-3-Clause */
/* Makes or maps a memif link's memory, and checks what a client says of it. The socket's thread. */
#include "link.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define LINE 64
#define MAX_REGION_SIZE (UINT64_C(1) << 32) /* all that an offset can reach */
#define NO_RESOURCES "out of memory or of file descriptors"

struct memif_link *memif_link_new(void)
{
	struct memif_link *link = aligned_alloc(LINE, sizeof(*link));

	if (link)
		*link = (struct memif_link){ .memory_fd = -1,
					     .rx.signal_fd = -1,
					     .tx.signal_fd = -1 };
	return link;
}

void memif_link_free(struct memif_link *link)
{
	const int fds[] = { link->memory_fd, link->rx.signal_fd, link->tx.signal_fd };

	for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
		if (fds[i] >= 0)
			close(fds[i]);
	for (unsigned int i = 0; i < link->region_count; i++)
		munmap(link->regions[i].base, link->regions[i].size);
	free(link);
}

static bool fd_lives_on(int fd, long file_system)
{
	struct statfs status;

	return fstatfs(fd, &status) == 0 && status.f_type == file_system;
}

/*
 * Makes sure that the peer cannot take mapped pages away, since touching one would raise SIGBUS.
 * The seal stops the file from shrinking. Holes can still be punched, and on hugetlbfs there may be
 * no page left to refill one, so only tmpfs is accepted.
 */
static bool memory_seal(int fd)
{
	int seals = fcntl(fd, F_GET_SEALS);

	return seals >= 0 && fd_lives_on(fd, TMPFS_MAGIC) &&
	       ((seals & F_SEAL_SHRINK) || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
}

static const char *region_map(struct memif_link *link, int fd, uint64_t size)
{
	struct stat status;

	if (!memory_seal(fd))
		return "a region must be a memfd of small pages that can be sealed; turn zero-copy "
		       "off";
	if (size > MAX_REGION_SIZE || fstat(fd, &status) < 0 || size > (uint64_t)status.st_size)
		return "a region is larger than its file, or than 4 GB";

	void *base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (base == MAP_FAILED)
		return "a region cannot be mapped";
	link->regions[link->region_count++] = (struct memif_region){ base, size };
	return NULL;
}

const char *memif_link_add_region(struct memif_link *link, const struct memif_message *message,
				  int fd)
{
	if (message->region.index != link->region_count || link->region_count == MEMIF_MAX_REGIONS)
		return "the regions are out of order, or too many";
	return region_map(link, fd, message->region.size);
}

static size_t ring_bytes(unsigned int order)
{
	return sizeof(struct memif_shared_ring) + (sizeof(struct memif_slot) << order);
}

static void ring_place(struct memif_ring *ring, void *memory, unsigned int order, bool server,
		       bool to_server)
{
	ring->shared = memory;
	ring->ours = server ? &ring->shared->tail : &ring->shared->head;
	ring->theirs = server ? &ring->shared->head : &ring->shared->tail;
	ring->size = (uint16_t)(1U << order);
	ring->lead = to_server ? 0 : ring->size;
}

const char *memif_link_add_ring(struct memif_link *link, const struct memif_message *message,
				int fd)
{
	bool to_server = message->ring.flags & MEMIF_TO_SERVER;
	struct memif_ring *ring = to_server ? &link->rx : &link->tx;
	unsigned int order = message->ring.order;

	if (message->ring.index != 0 || ring->shared)
		return "there is only one ring each way; use one queue";
	if (order > MEMIF_MAX_ORDER || message->ring.private_size != 0)
		return "a ring is too large, or has a private header";

	uint8_t *memory = slot_buffer(link, (struct memif_slot){ .region = message->ring.region,
								 .offset = message->ring.offset,
								 .length = ring_bytes(order) });
	if (!memory || message->ring.offset % _Alignof(struct memif_shared_ring))
		return "a ring lies outside its region, or is not aligned";
	ring_place(ring, memory, order, true, to_server);
	if (READ_ONCE(ring->shared->cookie) != MEMIF_COOKIE)
		return "a ring lacks its cookie";
	if (!fd_lives_on(fd, ANON_INODE_FS_MAGIC) || fcntl(fd, F_SETFL, O_NONBLOCK) < 0)
		return "a ring comes without an eventfd";
	ring->signal_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	return ring->signal_fd < 0 ? NO_RESOURCES : NULL;
}

static void ring_format(const struct memif_link *link, struct memif_ring *ring, size_t buffers)
{
	ring->buffers = (uint32_t)buffers;
	ring->shared->cookie = MEMIF_COOKIE;
	for (unsigned int i = 0; i < ring->size; i++)
		ring->shared->slots[i] = slot_empty(link, ring, i);
}

/* One region: the ring to the server, the ring to the client, and their buffers in that order. */
const char *memif_link_create(struct memif_link *link, uint32_t buffer_size, unsigned int order)
{
	/* An odd number of lines, or the heads of all frames would share a few cache sets. */
	uint32_t stride = (uint32_t)roundup(buffer_size, LINE) | LINE;
	size_t ring = roundup(ring_bytes(order), LINE), buffers = (size_t)stride << order;
	size_t size = 2 * (ring + buffers);

	link->buffer_size = buffer_size;
	link->buffer_stride = stride;
	link->memory_fd = memfd_create("memif", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	link->rx.signal_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	link->tx.signal_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	if (link->memory_fd < 0 || link->rx.signal_fd < 0 || link->tx.signal_fd < 0 ||
	    ftruncate(link->memory_fd, (off_t)size) < 0 || region_map(link, link->memory_fd, size))
		return NO_RESOURCES;

	ring_place(&link->tx, link->regions[0].base, order, false, true);
	ring_place(&link->rx, link->regions[0].base + ring, order, false, false);
	ring_format(link, &link->tx, 2 * ring);
	ring_format(link, &link->rx, 2 * ring + buffers);
	return NULL;
}

void memif_link_start(struct memif_link *link)
{
	WRITE_ONCE(link->rx.shared->flags, MEMIF_POLLED);
	PUBLISH(*link->rx.ours, link->rx.lead);
}

/* SPDX-License-Identifier: BSD-3-Clause */
/* Serves the metrics over HTTP, to clients that may be hostile. Control thread. */
#include "exporter.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

#include "moonlane/util/clock.h"
#include "moonlane/util/server.h"

#define REQUEST_MAX 8192
#define SEND_BUFFER (256 << 10) /* bounds what one call copies, and what a slow reader pins */
/* A page is used again for this many times as long as it took to make, which caps that work. */
#define REUSE_FACTOR 10
#define HEAD(status, more)                                                                  \
	"HTTP/1.1 " status "\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n" \
	"Connection: close\r\n" more "\r\n"

/* An answer, shared by all who are still reading it. */
struct page {
	unsigned int users;
	char text[];
};

struct exporter {
	const struct report *report;
	struct server *server;
	struct page *page;
	uint64_t fresh_until;
};

enum http_verdict http_parse(const char *request)
{
	size_t method_len = strcspn(request, " \r\n");
	const char *target = request + method_len + (request[method_len] == ' ');
	const char *version = target + strcspn(target, " \r\n");
	bool head = strncmp(request, "HEAD ", 5) == 0;

	if (strncmp(version, " HTTP/1.", 8) != 0)
		return HTTP_BAD_REQUEST;
	if (!head && strncmp(request, "GET ", 4) != 0)
		return HTTP_BAD_METHOD;
	if (strncmp(target, "/metrics", 8) != 0 || (target[8] != ' ' && target[8] != '?'))
		return HTTP_NOT_FOUND;
	return head ? HTTP_METRICS_HEAD : HTTP_METRICS;
}

static struct page *page_new(const char *head, const char *body, size_t body_len)
{
	struct page *page = malloc(sizeof(*page) + strlen(head) + body_len + 1);

	if (!page)
		return NULL;
	page->users = 1;
	memcpy(stpcpy(page->text, head), body, body_len + 1);
	return page;
}

static void page_release(char *text)
{
	struct page *page = CONTAINER_OF(text, struct page, text);

	if (!--page->users)
		free(page);
}

static struct page *page_make(const struct report *report)
{
	char head[256], *body = NULL;
	struct page *page = NULL;
	size_t len;
	FILE *out = open_memstream(&body, &len);
	bool whole;

	if (!out)
		return NULL;
	metrics_write(out, report);
	whole = !ferror(out);
	if (fclose(out) == 0 && whole && body) {
		snprintf(head, sizeof(head), HEAD("200 OK", "Content-Length: %zu\r\n"), len);
		page = page_new(head, body, len);
	}
	free(body);
	return page;
}

static struct page *page_share(struct exporter *exporter)
{
	uint64_t start;

	if (clock_boot() >= exporter->fresh_until) {
		start = clock_read(CLOCK_THREAD_CPUTIME_ID);
		if (exporter->page)
			page_release(exporter->page->text);
		exporter->page = page_make(exporter->report);
		exporter->fresh_until =
			clock_boot() + (clock_read(CLOCK_THREAD_CPUTIME_ID) - start) * REUSE_FACTOR;
	}
	if (exporter->page)
		exporter->page->users++;
	return exporter->page;
}

static char *request_answer(void *context, char *request)
{
	static const char *const answers[] = {
		[HTTP_METRICS_HEAD] = HEAD("200 OK", ""),
		[HTTP_BAD_REQUEST] = HEAD("400 Bad Request", ""),
		[HTTP_NOT_FOUND] = HEAD("404 Not Found", ""),
		[HTTP_BAD_METHOD] = HEAD("405 Method Not Allowed", "Allow: GET, HEAD\r\n"),
	};
	enum http_verdict verdict = request ? http_parse(request) : HTTP_BAD_REQUEST;
	struct page *page =
		verdict == HTTP_METRICS ? page_share(context) : page_new(answers[verdict], "", 0);

	return page ? page->text : NULL;
}

static void option_set(int fd, int level, int name, int value)
{
	setsockopt(fd, level, name, &value, sizeof(value));
}

static int tcp_listen(const struct endpoint *where)
{
	union {
		struct sockaddr any;
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
	} address = { .v6 = { .sin6_family = (sa_family_t)where->addr.family,
			      .sin6_port = htons((uint16_t)where->port) } };
	int fd = socket((int)where->addr.family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	int error;

	if (fd < 0)
		return -errno;
	if (where->addr.family == AF_INET)
		memcpy(&address.v4.sin_addr, where->addr.bytes, sizeof(address.v4.sin_addr));
	else
		memcpy(&address.v6.sin6_addr, where->addr.bytes, sizeof(address.v6.sin6_addr));
	option_set(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	option_set(fd, SOL_SOCKET, SO_SNDBUF, SEND_BUFFER);
	option_set(fd, IPPROTO_IP, IP_FREEBIND, 1); /* the address may come later */
	/* accept a client only once it has sent something */
	option_set(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, 10);
	if (bind(fd, &address.any, sizeof(address)) == 0 && listen(fd, SOMAXCONN) == 0)
		return fd;
	error = -errno;
	close(fd);
	return error;
}

int exporter_open(struct loop *loop, const struct endpoint *where, const struct report *report,
		  struct exporter **out)
{
	static const struct server_protocol protocol = { .terminator = "\r\n\r\n",
							 .request_max = REQUEST_MAX,
							 .answer = request_answer,
							 .release = page_release };
	struct exporter *exporter;
	int result;

	if (!where->addr.family)
		return 0;
	*out = exporter = calloc(1, sizeof(*exporter));
	result = exporter ? tcp_listen(where) : -ENOMEM;
	if (result >= 0) {
		exporter->report = report;
		result = server_open(loop, result, &protocol, exporter, &exporter->server);
	}
	if (result)
		log_error("cannot serve metrics on %s: %s; stop what uses it, or change Metrics",
			  endpoint_text(where).text, strerror(-result));
	return result;
}

void exporter_close(struct exporter *exporter)
{
	if (!exporter)
		return;
	server_close(exporter->server);
	if (exporter->page)
		page_release(exporter->page->text);
	free(exporter);
}

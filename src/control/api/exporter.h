/* SPDX-License-Identifier: BSD-3-Clause */
/* Serves the metrics over HTTP. Control thread. */
#pragma once

#include "report.h"

struct exporter;

/* Does nothing if `where` has no address. Logs a failure; call exporter_close either way. */
int exporter_open(struct loop *loop, const struct endpoint *where, const struct report *report,
		  struct exporter **out);
void exporter_close(struct exporter *exporter);

enum http_verdict {
	HTTP_METRICS,
	HTTP_METRICS_HEAD,
	HTTP_BAD_REQUEST,
	HTTP_NOT_FOUND,
	HTTP_BAD_METHOD,
};

/* `request` is all before the blank line. */
enum http_verdict http_parse(const char *request);

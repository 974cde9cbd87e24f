/* SPDX-License-Identifier: BSD-3-Clause */
/* Describes the running gateway: as JSON, and for Prometheus. Control thread. */
#pragma once

#include <jansson.h>

#include "control/plane.h"

/* report.c */
/* The JSON of `moonlane show`, from malloc; or NULL. `top` has no use for prefixes and rules. */
char *report_text(struct control *control, bool in_full);
/* Any bytes as a string that is safe on a terminal: what would not be becomes '?'. */
json_t *report_string(const char *text);
/* Frees the object, and returns its text from malloc; or NULL. */
char *report_finish(json_t *object);

/* metrics.c: the text format of Prometheus. */
void metrics_write(FILE *out, const struct control *control);

/* exporter.c: HTTP at `Metrics`, if that is set. A failure is logged. */
int exporter_open(struct control *control);
void exporter_close(struct exporter *exporter);

enum http_verdict {
	HTTP_METRICS,
	HTTP_METRICS_HEAD,
	HTTP_BAD_REQUEST,
	HTTP_NOT_FOUND,
	HTTP_BAD_METHOD,
};

/* `request` is all before the blank line. */
enum http_verdict http_judge(const char *request);

/* SPDX-License-Identifier: BSD-3-Clause */
/* Turns untrusted text into JSON, and JSON into text. Any thread. */
#pragma once

#include <jansson.h>

/* Any bytes as a string that is safe on a terminal: what would not be becomes '?'. */
json_t *json_safe_string(const char *text);
/* Frees the object, and returns its text from malloc; or NULL. */
char *json_text(json_t *object);

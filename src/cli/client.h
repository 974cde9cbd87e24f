/* SPDX-License-Identifier: BSD-3-Clause */
/* Asks the running daemon. Main thread. */
#pragma once

#include <jansson.h>

/* Finds the daemon by its configuration file. Logs why and returns NULL if there is no answer. */
json_t *client_ask(const char *config_path, const char *request);
/* Likewise, but gives up once the daemon has been silent for so long. */
json_t *client_ask_within(const char *config_path, const char *request, unsigned int seconds);

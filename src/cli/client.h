/* SPDX-License-Identifier: BSD-3-Clause */
/* Asks the running daemon. Main thread. */
#pragma once

#include <jansson.h>

/* Finds the daemon by its configuration file. Logs why and returns NULL if there is no answer. */
json_t *client_ask(const char *config_path, const char *request);

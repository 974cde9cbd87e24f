/* SPDX-License-Identifier: BSD-3-Clause */
/* Answers wg(8) for PreDown when the daemon does not. The helper's only thread. */
#pragma once

#include <sys/types.h>

#include "moonlane/hooks/record.h"

/* Whether the line asks for the port or the mark. The answer must pass for no saved tunnel. */
bool stand_in_is_wanted(const struct hook_line *hook);
/* Notes the running tunnel's port and mark in the record's text, if the daemon tells them. */
void stand_in_prepare(const char *tunnel, struct record *record);
/* Returns the process that answers with those; or 0, as when the daemon does. */
pid_t stand_in_start(const char *tunnel, const struct record *record);
void stand_in_stop(const char *tunnel, pid_t process);

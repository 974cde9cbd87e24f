/* SPDX-License-Identifier: BSD-3-Clause */
/* Keeps the port and the mark with which a tunnel went up, for PreDown. The helper's only thread.
 */
#pragma once

#include "moonlane/hooks/record.h"

/* As `wg show` prints them; empty if they are unknown. */
struct settings {
	char port[12], mark[12];
};

/* Notes the running tunnel's in the record's text, if the daemon tells them. */
void settings_note(const char *tunnel, struct record *record);
struct settings settings_recall(const struct record *record);

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The hooks with which each tunnel went up, kept until its down hooks have run. Only the helper
 * writes them. Any thread.
 */
#pragma once

#include "moonlane/hooks/protocol.h"

enum record_stage {
	RECORD_STARTING = 'S', /* the up hooks have not all succeeded */
	RECORD_UP = 'U',
	RECORD_STOPPING = 'D', /* PreDown has run */
};

/* Its text is the stage's letter, the lines of config_load_tunnel, and then those of settings.c. */
struct record {
	char *text; /* NULL if there is none */
};

struct hook_line {
	enum hook_kind kind;
	unsigned int line;
	const char *command; /* without a NUL at its end */
	size_t len;
};

/* That of one instance, until the next boot. */
struct hooks_path record_directory(const struct config *config);
bool record_exists(const struct config *config, const char *tunnel);
void records_list(const struct config *config, void (*visit)(void *context, const char *tunnel),
		  void *context);

/* These return 0 or a negative errno. The first waits for other helpers, and returns the lock. */
int record_lock(const struct config *config, const char *tunnel);
int record_read(const struct config *config, const char *tunnel, struct record *record);
int record_write(const struct config *config, const char *tunnel, struct record *record,
		 enum record_stage stage);
int record_erase(const struct config *config, const char *tunnel);
/* Removes the locks and the directories, unless a record is left. */
void records_tidy(const struct config *config);

/* Start with a zeroed hook. False after the last one, or at a line that is damaged. */
bool record_next(const struct record *record, struct hook_line *hook);

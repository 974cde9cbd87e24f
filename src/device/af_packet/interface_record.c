/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Reads and writes NAME.interface, a line such as "index 4 mtu 1400 down 1 offloads 0". Main and
 * control threads.
 */
#include "interface_record.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "moonlane/util/file.h"
#include "moonlane/util/word.h"
#include "offloads.h"

#define SUFFIX ".interface"
#define LINE_SIZE 128

static bool field_read(char **rest, const char *key, unsigned int max, unsigned int *value)
{
	const char *word = strsep(rest, " "), *number = strsep(rest, " \n");

	return number && strcmp(word, key) == 0 && word_number(number, 0, max, value);
}

int interface_record_read(const char *directory, const char *name, struct interface_record *record)
{
	char path[PATH_MAX], line[LINE_SIZE], *rest = line;

	snprintf(path, sizeof(path), "%s/%s" SUFFIX, directory, name);

	FILE *file = fopen(path, "re");
	if (!file)
		return -errno;

	bool sound = fgets(line, sizeof(line), file) &&
		     field_read(&rest, "index", INT_MAX, &record->index) &&
		     field_read(&rest, "mtu", INT_MAX, &record->mtu) &&
		     field_read(&rest, "down", 1, &record->down) &&
		     field_read(&rest, "offloads", (1U << OFFLOADS) - 1, &record->offloads);
	fclose(file);
	return sound ? 0 : -EBADMSG;
}

int interface_record_write(const char *directory, const char *name,
			   const struct interface_record *record)
{
	char file[IFNAMSIZ + sizeof(SUFFIX)], line[LINE_SIZE];

	snprintf(file, sizeof(file), "%s" SUFFIX, name);
	snprintf(line, sizeof(line), "index %u mtu %u down %u offloads %u\n", record->index,
		 record->mtu, record->down, record->offloads);
	return file_replace(directory, file, line);
}

int interface_record_erase(const char *directory, const char *name)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s" SUFFIX, directory, name);
	return unlink(path) < 0 && errno != ENOENT ? -errno : 0;
}

bool interface_record_name(const char *file, char name[IFNAMSIZ])
{
	const char *suffix = strrchr(file, '.');

	return suffix && strcmp(suffix, SUFFIX) == 0 &&
	       snprintf(name, IFNAMSIZ, "%.*s", (int)(suffix - file), file) < IFNAMSIZ;
}

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Keeps the port and the mark with which a tunnel went up, for PreDown. The helper's only thread.
 *
 * A kill switch names its rule by `wg show %i fwmark`. After a crash no daemon answers that, or a
 * new one with other values.
 */
#include "settings.h"

#include <stdlib.h>

#include "save.h"

#define PORT_KEY "\nlisten_port="
#define MARK_KEY "\nfwmark="

static unsigned int number_find(const char *text, const char *key)
{
	const char *line = strstr(text, key);

	return line ? (unsigned int)strtoul(line + strlen(key), NULL, 10) : 0;
}

/* The two lines follow the hooks, each of whose lines starts with a digit. */
void settings_note(const char *tunnel, struct record *record)
{
	char *answer = daemon_ask(tunnel), *text;
	const char *old = strstr(record->text, PORT_KEY);
	size_t len = old ? (size_t)(old - record->text) : strlen(record->text) - 1;

	if (answer &&
	    asprintf(&text, "%.*s" PORT_KEY "%u" MARK_KEY "%u\n", (int)len, record->text,
		     number_find(answer, &PORT_KEY[1]), number_find(answer, MARK_KEY)) >= 0) {
		free(record->text);
		record->text = text;
	}
	free(answer);
}

struct settings settings_recall(const struct record *record)
{
	struct settings settings = { "", "" };
	unsigned int mark;

	if (!record->text || !strstr(record->text, PORT_KEY))
		return settings;
	mark = number_find(record->text, MARK_KEY);
	snprintf(settings.port, sizeof(settings.port), "%u", number_find(record->text, PORT_KEY));
	snprintf(settings.mark, sizeof(settings.mark), mark ? "0x%x" : "off", mark);
	return settings;
}

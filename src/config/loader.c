/* SPDX-License-Identifier: BSD-3-Clause */
/* The reader's messages and memory. The thread that calls config_load. */
#include "loader.h"

#include <ctype.h>
#include <limits.h>
#include <sodium.h>
#include <stdarg.h>
#include <stdlib.h>

#include "moonlane/util/log.h"

/* Control characters become '?', so that a file's name cannot forge a line. */
static void report_line(struct loader *loader, struct config_place at, const char *level,
			const char *message)
{
	char line[3 * PATH_MAX];

	snprintf(line, sizeof(line), "%s:%u: %s%s", at.file, at.line, level, message);
	for (char *c = line; *c; c++)
		if (iscntrl((unsigned char)*c))
			*c = '?';
	if (loader->report)
		fprintf(loader->report, "%s\n", line);
}

void report_error(struct loader *loader, struct config_place at, const char *format, ...)
{
	char message[2 * PATH_MAX];
	va_list arguments;

	if (loader->stopped)
		return;
	if (loader->errors++ == MESSAGES_MAX) {
		report_line(loader, at, "", "too many errors to go on; mend those above first");
		loader->stopped = true;
		return;
	}
	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	descriptors_explain(message, sizeof(message));
	report_line(loader, at, "", message);
}

void report_warning(struct loader *loader, struct config_place at, const char *format, ...)
{
	char message[2 * PATH_MAX];
	va_list arguments;

	if (loader->stopped || loader->warnings > MESSAGES_MAX)
		return;
	if (loader->warnings++ == MESSAGES_MAX) {
		report_line(loader, at, "warning: ", "further warnings are left out");
		return;
	}
	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	report_line(loader, at, "warning: ", message);
}

void report_limit(struct loader *loader, size_t limit, const char *what)
{
	report_error(loader, loader->at, "more than %zu %s, which is the limit; remove some", limit,
		     what);
	loader->stopped = true;
}

void *loader_got(struct loader *loader, void *memory)
{
	if (!memory) {
		report_error(loader, loader->at, "out of memory; give moonlane more");
		loader->stopped = true;
	}
	return memory;
}

void *loader_alloc(struct loader *loader, size_t count, size_t size)
{
	return loader_got(loader, calloc(MAX(count, 1), size));
}

void *loader_grow(struct loader *loader, void *items, size_t count, size_t size)
{
	void *larger;

	/* Arrays double, so one is full when its count is a power of two. */
	if (count & (count - 1))
		return items;
	larger = loader_alloc(loader, 2 * count, size);
	if (larger && items) {
		memcpy(larger, items, count * size);
		sodium_memzero(items, count * size);
		free(items);
	}
	return larger;
}

char *loader_text(struct loader *loader, const char *format, ...)
{
	va_list arguments;
	char *text;

	va_start(arguments, format);
	if (vasprintf(&text, format, arguments) < 0)
		text = NULL;
	va_end(arguments);
	return loader_got(loader, text);
}

void text_replace(char **slot, char *text)
{
	if (!text)
		return;
	free(*slot);
	*slot = text;
}

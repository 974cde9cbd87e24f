/* SPDX-License-Identifier: BSD-3-Clause */
/* A scratch directory of configuration files, which is each test's current directory. */
#include "site.h"

#include <fnmatch.h>
#include <ftw.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static char root[PATH_MAX];
static struct config *config;
static char *report;

int site_setup(UNUSED void **state)
{
	char name[] = "/tmp/moonlane-test.XXXXXX";

	umask(077);
	if (!mkdtemp(name) || chdir(name) || !getcwd(root, sizeof(root)) ||
	    mkdir("tunnels", 0700) || mkdir("tunnels/wg0.d", 0700))
		return -1;
	site_write(MAIN, PORT);
	site_write(WG0, INTERFACE);
	return 0;
}

static void site_forget(void)
{
	config_free(config);
	free(report);
	config = NULL;
	report = NULL;
}

static int entry_remove(const char *path, UNUSED const struct stat *status, UNUSED int type,
			UNUSED struct FTW *walk)
{
	return remove(path);
}

int site_teardown(UNUSED void **state)
{
	site_forget();
	return chdir("/") || nftw(root, entry_remove, 8, FTW_DEPTH | FTW_PHYS);
}

FILE *site_create(const char *path)
{
	FILE *file = fopen(path, "we");

	assert_non_null(file);
	return file;
}

void site_write(const char *path, const char *format, ...)
{
	FILE *file = site_create(path);
	va_list arguments;

	va_start(arguments, format);
	vfprintf(file, format, arguments);
	va_end(arguments);
	assert_int_equal(fclose(file), 0);
}

const struct config *site_load(enum config_scope scope)
{
	size_t size, root_len = strlen(root);
	FILE *stream;
	char *out;

	site_forget();
	stream = open_memstream(&report, &size);
	assert_non_null(stream);
	config = config_load(MAIN, scope, stream);
	assert_int_equal(fclose(stream), 0);
	out = report;
	for (const char *in = report; *in;) {
		if (strncmp(in, root, root_len) == 0)
			in += root_len + 1;
		else
			*out++ = *in++;
	}
	*out = '\0';
	return config;
}

const char *site_report(void)
{
	return report;
}

static void assert_one_line(const char *pattern, bool warning)
{
	if (fnmatch(pattern, report, 0) != 0 || strchr(report, '\n') != strchr(report, '\0') - 1)
		fail_msg("expected one line like\n%s\nbut got\n%s", pattern, report);
	assert_int_equal(strstr(report, ": warning: ") != NULL, warning);
	assert_int_equal(config != NULL, warning);
}

const struct config *site_accepts(void)
{
	site_load(CONFIG_ALL);
	assert_string_equal(report, "");
	assert_non_null(config);
	return config;
}

const struct config *site_warns(const char *pattern)
{
	site_load(CONFIG_ALL);
	assert_one_line(pattern, true);
	return config;
}

void site_refuses(const char *pattern)
{
	site_load(CONFIG_ALL);
	assert_one_line(pattern, false);
}

void assert_prefixes(const struct prefix_list *list, const char *expected)
{
	char text[512] = "";

	for (size_t i = 0; i < list->count; i++)
		snprintf(text + strlen(text), sizeof(text) - strlen(text), "%s%s", i ? " " : "",
			 prefix_text(&list->items[i]).text);
	assert_string_equal(text, expected);
}

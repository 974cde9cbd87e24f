/* SPDX-License-Identifier: BSD-3-Clause */
/* Log lines, and their rate limit. */
#include "moonlane/util/log.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "unit.h"

static int real_stderr;

static void capture_begin(void)
{
	int memory = memfd_create("log", 0);

	real_stderr = dup(STDERR_FILENO);
	assert_int_equal(dup2(memory, STDERR_FILENO), STDERR_FILENO);
	close(memory);
}

static const char *capture_end(void)
{
	static char text[4096];

	memset(text, 0, sizeof(text));
	assert_true(pread(STDERR_FILENO, text, sizeof(text) - 1, 0) >= 0);
	dup2(real_stderr, STDERR_FILENO);
	close(real_stderr);
	return text;
}

static void lines_name_their_level_and_cannot_be_forged(UNUSED void **state)
{
	capture_begin();
	log_error("a %d", 1);
	log_warning("b");
	log_info("%s", "c\nready\x1b\x7f");
	assert_string_equal(capture_end(), "error: a 1\nwarning: b\nc?ready??\n");
}

static void long_lines_are_cut(UNUSED void **state)
{
	capture_begin();
	log_info("%2000d", 1);
	assert_int_equal(strcspn(capture_end(), "\n"), 1023);
}

static void only_the_journal_gets_priorities(UNUSED void **state)
{
	struct stat status;
	char stream[64];

	capture_begin();
	assert_int_equal(fstat(STDERR_FILENO, &status), 0);
	for (uintmax_t offset = 0; offset < 2; offset++) {
		snprintf(stream, sizeof(stream), "%ju:%ju", (uintmax_t)status.st_dev,
			 status.st_ino + offset);
		setenv("JOURNAL_STREAM", stream, 1);
		log_warning("a");
	}
	unsetenv("JOURNAL_STREAM");
	assert_string_equal(capture_end(), "<4>a\nwarning: a\n");
}

static void a_flood_is_cut_short_until_its_window_ends(UNUSED void **state)
{
	struct log_limit limit = { 0 };
	int admitted = 0;

	capture_begin();
	for (int i = 0; i < 1000; i++) {
		admitted += log_admit(&limit);
		limit.window_end = UINT64_MAX;
	}
	assert_string_equal(capture_end(),
			    "more lines like the last are left out for up to 10 s\n");
	assert_int_equal(admitted, 20);
	limit.window_end = 1;
	assert_true(log_admit(&limit));
}

#define REMEDY ": raise it with LimitNOFILE= in the unit, or with `ulimit -n`\n"

static void a_lack_of_descriptors_gets_its_limit_and_remedy(UNUSED void **state)
{
	struct rlimit usual;

	assert_int_equal(getrlimit(RLIMIT_NOFILE, &usual), 0);
	capture_begin();
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 100, usual.rlim_max });
	log_warning("a; b (%s); run as root", strerror(EMFILE));
	log_error("c: %s; run as root", strerror(ENFILE));
	log_error("d; run as root");
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 5, usual.rlim_max });
	log_error("e; run as root");
	log_info("f");
	setrlimit(RLIMIT_NOFILE, &usual);
	assert_string_equal(
		capture_end(),
		"warning: a; b (Too many open files); the limit on open files is 100" REMEDY
		"error: c: Too many open files in system; raise the sysctl fs.file-max\n"
		"error: d; run as root\n"
		"error: e; run as root; few file descriptors are left, and "
		"the limit on open files is 5" REMEDY "f\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(lines_name_their_level_and_cannot_be_forged),
		cmocka_unit_test(long_lines_are_cut),
		cmocka_unit_test(only_the_journal_gets_priorities),
		cmocka_unit_test(a_flood_is_cut_short_until_its_window_ends),
		cmocka_unit_test(a_lack_of_descriptors_gets_its_limit_and_remedy),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

/* SPDX-License-Identifier: BSD-3-Clause */
/* Replacing a file: what has reached the disk at each step, and what a failure leaves. */
#include "moonlane/util/file.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "moonlane/util/base.h"
#include "unit.h"

static char syncs[100];
static int file_errno, directory_errno;

static const char *content(const char *name)
{
	static char text[16];
	FILE *file = fopen(name, "re");

	if (!file)
		return "none";
	text[fread(text, 1, sizeof(text) - 1, file)] = '\0';
	fclose(file);
	return text;
}

/* Stands in for libc's, and notes what the file and its draft hold just then. */
int fsync(int fd)
{
	char *end = strchr(syncs, '\0');
	struct stat status;

	assert_int_equal(fstat(fd, &status), 0);
	end += sprintf(end, "%s %s", S_ISDIR(status.st_mode) ? "directory" : "file", content("f"));
	sprintf(end, " %s;", content("f.new"));
	errno = S_ISDIR(status.st_mode) ? directory_errno : file_errno;
	return errno ? -1 : 0;
}

static int old_write(UNUSED void **state)
{
	int error;

	file_errno = directory_errno = 0;
	error = file_replace(".", "f", "old");
	syncs[0] = '\0';
	return error;
}

static void the_text_is_synced_before_the_rename_and_the_directory_after(UNUSED void **state)
{
	struct stat status;

	assert_int_equal(file_replace(".", "f", "new"), 0);
	assert_string_equal(syncs, "file old new;directory new none;");
	assert_int_equal(stat("f", &status), 0);
	assert_int_equal(status.st_mode & 0777, 0600);
}

static void a_failed_write_leaves_the_old_file_and_no_draft(UNUSED void **state)
{
	file_errno = ENOSPC;
	assert_int_equal(file_replace(".", "f", "new"), -ENOSPC);
	assert_string_equal(content("f"), "old");
	assert_string_equal(content("f.new"), "none");
	assert_int_equal(file_replace("missing", "f", "new"), -ENOENT);
}

static void a_directory_that_cannot_be_synced_is_no_fault(UNUSED void **state)
{
	directory_errno = EINVAL;
	assert_int_equal(file_replace(".", "f", "new"), 0);
	directory_errno = EIO;
	assert_int_equal(file_replace(".", "f", "new"), -EIO);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(the_text_is_synced_before_the_rename_and_the_directory_after,
				       old_write),
		cmocka_unit_test_setup(a_failed_write_leaves_the_old_file_and_no_draft, old_write),
		cmocka_unit_test_setup(a_directory_that_cannot_be_synced_is_no_fault, old_write),
	};
	char folder[] = "/tmp/moonlane-test.XXXXXX";
	int failed;

	if (!mkdtemp(folder) || chdir(folder) != 0)
		return 1;
	failed = cmocka_run_group_tests(tests, NULL, NULL);
	unlink("f");
	rmdir(folder);
	return failed;
}

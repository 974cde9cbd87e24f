/* SPDX-License-Identifier: BSD-3-Clause */
/* Runs a target once on each file named, or in each directory named, where libFuzzer is not. */
#include <ftw.h>

#include "fuzz.h"

static unsigned int replayed;

static int file_replay(const char *path, const struct stat *status, int type)
{
	size_t size = (size_t)status->st_size;
	uint8_t *data;
	FILE *file;

	if (type != FTW_F)
		return 0;
	data = malloc(MAX(size, 1));
	file = fopen(path, "rbe");
	REQUIRE(data && file && fread(data, 1, size, file) == size);
	fclose(file);
	fprintf(stderr, "%s\n", path);
	LLVMFuzzerTestOneInput(data, size);
	free(data);
	replayed++;
	return 0;
}

int main(int argc, char **argv)
{
	LLVMFuzzerInitialize(&argc, &argv);
	for (int i = 1; i < argc; i++) {
		if (ftw(argv[i], file_replay, 8) != 0) {
			perror(argv[i]);
			return 1;
		}
	}
	printf("%u inputs\n", replayed);
	return replayed ? 0 : 1;
}

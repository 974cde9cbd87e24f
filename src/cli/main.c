/* SPDX-License-Identifier: BSD-3-Clause */
/* The program's entry. Main thread. */
#include <stdio.h>

int main(void)
{
	fputs("moonlane " MOONLANE_VERSION " has no commands yet\n", stderr);
	return 2;
}

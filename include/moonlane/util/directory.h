/* SPDX-License-Identifier: BSD-3-Clause */
/* Makes the daemon's directories. Any thread. */
#pragma once

/* For its owner alone, below any parents that are missing. Returns 0 or a negative errno. */
int directory_make(const char *path);

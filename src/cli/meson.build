# SPDX-License-Identifier: BSD-3-Clause
cli_sources = files(
  'bench.c',
  'check.c',
  'cli.c',
  'down.c',
  'keys.c',
  'main.c',
)

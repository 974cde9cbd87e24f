# SPDX-License-Identifier: BSD-3-Clause
cli_sources = files(
  'cli.c',
  'keys.c',
  'main.c',
)

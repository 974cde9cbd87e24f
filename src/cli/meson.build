# SPDX-License-Identifier: BSD-3-Clause
cli_sources = files(
  'main.c',
)

# SPDX-License-Identifier: BSD-3-Clause
sources += files(
  'prefix_table.c',
  'routes.c',
)

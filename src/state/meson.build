# SPDX-License-Identifier: BSD-3-Clause
sources += files(
  'address.c',
  'drop.c',
  'peer.c',
  'prefix_table.c',
  'routes.c',
  'state.c',
  'stray.c',
  'tap.c',
)

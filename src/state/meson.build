# SPDX-License-Identifier: BSD-3-Clause
sources += files(
  'address.c',
  'classifier.c',
  'drop.c',
  'filter.c',
  'flow.c',
  'peer.c',
  'prefix_table.c',
  'routes.c',
  'state.c',
  'stray.c',
  'tap.c',
)

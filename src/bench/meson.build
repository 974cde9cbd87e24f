# SPDX-License-Identifier: BSD-3-Clause
sources += files(
  'crypto.c',
  'path.c',
  'path_result.c',
  'sandbox.c',
  'sites.c',
  'traffic.c',
  'wire.c',
)

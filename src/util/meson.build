# SPDX-License-Identifier: BSD-3-Clause
sources += files(
  'addr.c',
  'key.c',
  'log.c',
  'word.c',
)

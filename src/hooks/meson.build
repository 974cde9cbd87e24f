# SPDX-License-Identifier: BSD-3-Clause
sources += files(
  'helper.c',
  'listen.c',
  'record.c',
  'save.c',
  'settings.c',
  'shell.c',
)

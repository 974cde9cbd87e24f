# SPDX-License-Identifier: BSD-3-Clause
sources += files(
  'classifier.c',
  'filter.c',
  'tuple.c',
)

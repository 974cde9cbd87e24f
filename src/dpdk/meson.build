# SPDX-License-Identifier: BSD-3-Clause
sources += files(
  'eal.c',
  'eal_log.c',
  'pool.c',
)

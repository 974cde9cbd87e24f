# SPDX-License-Identifier: BSD-3-Clause
sources += files(
  'libsodium.c',
  'select.c',
  'trial.c',
)

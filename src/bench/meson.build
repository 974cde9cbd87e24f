# SPDX-License-Identifier: BSD-3-Clause
sources += files(
  'crypto.c',
  'model.c',
  'model_fit.c',
  'path.c',
  'path_result.c',
  'sandbox.c',
  'sites.c',
  'traffic.c',
  'wire.c',
)

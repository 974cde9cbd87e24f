# SPDX-License-Identifier: BSD-3-Clause
sources += files(
  'crew.c',
  'crypto.c',
  'ledger.c',
  'model.c',
  'model_fit.c',
  'path.c',
  'path_result.c',
  'sandbox.c',
  'sites.c',
  'strand.c',
  'traffic.c',
  'variants.c',
  'wire.c',
)

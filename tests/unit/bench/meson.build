# SPDX-License-Identifier: BSD-3-Clause
unit_tests += {
  'ledger': files('ledger.c'),
  'model': files('model.c'),
}

# SPDX-License-Identifier: BSD-3-Clause
unit_tests += {
  'hold': files('hold.c'),
  'reassembly': files('reassembly.c'),
}

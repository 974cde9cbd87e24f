# SPDX-License-Identifier: BSD-3-Clause
unit_tests += {
  'prefix_table': files('prefix_table.c'),
}

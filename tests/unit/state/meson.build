# SPDX-License-Identifier: BSD-3-Clause
unit_tests += {
  'filter': files('filter.c', '../config/site.c'),
  'flow': files('flow.c'),
  'prefix_table': files('prefix_table.c'),
}

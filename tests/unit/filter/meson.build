# SPDX-License-Identifier: BSD-3-Clause
unit_tests += {
  'filter': files('filter.c', '../config/site.c'),
  'tuple': files('tuple.c'),
}

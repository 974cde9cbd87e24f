# SPDX-License-Identifier: BSD-3-Clause
unit_tests += {
  'config_input': files('input.c', 'site.c'),
  'config_machine': files('machine.c', 'site.c'),
  'config_rules': files('rules.c', 'site.c'),
  'config_tunnels': files('tunnels.c', 'site.c'),
}

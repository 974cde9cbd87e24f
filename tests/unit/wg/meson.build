# SPDX-License-Identifier: BSD-3-Clause
unit_tests += {
  'wg_crossing': files('crossing.c', 'node.c'),
  'wg_handshake': files('handshake.c', 'node.c'),
  'wg_load': files('load.c', 'node.c'),
  'wg_simulation': files('simulation.c', 'node.c'),
  'wg_timers': files('timers.c', 'node.c'),
  'wg_window': files('window.c', 'node.c'),
}

# SPDX-License-Identifier: BSD-3-Clause
unit_tests += {
  'health': files('health.c'),
  'kernel_churn': files('kernel_churn.c', 'kernel_rig.c'),
  'kernel_links': files('kernel_links.c', 'kernel_rig.c'),
  'kernel_mirror': files('kernel_mirror.c', 'kernel_rig.c'),
  'kernel_neighbours': files('kernel_neighbours.c', 'kernel_rig.c'),
  'saved_state': files('saved_state.c'),
}

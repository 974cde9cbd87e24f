# SPDX-License-Identifier: BSD-3-Clause
unit_tests += {
  'ethdev': files('ethdev.c', 'rig.c', 'sample.c'),
  'interface': files('interface.c', 'rig.c', 'sample.c'),
  'memif': files('memif.c', 'rig.c', 'sample.c'),
  'memif_faults': files('memif_faults.c', 'rig.c', 'sample.c'),
  'offload': files('offload.c', 'sample.c'),
  'packet_socket': files('af_packet.c', 'rig.c', 'sample.c'),
}

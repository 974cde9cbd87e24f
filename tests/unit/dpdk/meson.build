# SPDX-License-Identifier: BSD-3-Clause
unit_tests += {
  'ethdev': files('test_ethdev.c', 'rig.c', 'sample.c'),
  'interface': files('test_interface.c', 'rig.c', 'sample.c'),
  'memif': files('test_memif.c', 'rig.c', 'sample.c'),
  'memif_faults': files('test_memif_faults.c', 'rig.c', 'sample.c'),
  'offload': files('test_offload.c', 'sample.c'),
  'packet_socket': files('test_packet.c', 'rig.c', 'sample.c'),
}

# SPDX-License-Identifier: BSD-3-Clause
sources += files(
  'chatter.c',
  'device.c',
  'eal.c',
  'ethdev.c',
  'ethdev_setup.c',
  'frame.c',
  'interface.c',
  'memif.c',
  'merge.c',
  'packet.c',
  'packet_rx.c',
  'packet_tx.c',
  'segment.c',
  'sysfs.c',
  'vdev.c',
)

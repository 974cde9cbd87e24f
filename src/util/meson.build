# SPDX-License-Identifier: BSD-3-Clause
sources += files(
  'addr.c',
  'bell.c',
  'directory.c',
  'file.c',
  'fragment.c',
  'icmp.c',
  'key.c',
  'log.c',
  'packet.c',
  'queue.c',
  'secret.c',
  'thread.c',
  'unix_socket.c',
  'word.c',
)

# SPDX-License-Identifier: BSD-3-Clause
sources += files(
  'directory.c',
  'file.c',
  'file_writer.c',
  'json.c',
  'key.c',
  'log.c',
  'loop.c',
  'queue.c',
  'secret.c',
  'server.c',
  'sysfs.c',
  'thread.c',
  'unix_socket.c',
  'wakeup.c',
  'word.c',
)

# SPDX-License-Identifier: BSD-3-Clause
unit_tests += {
  'addr': files('addr.c'),
  'file': files('file.c'),
  'fragment': files('fragment.c'),
  'icmp': files('icmp.c'),
  'key': files('key.c'),
  'log': files('log.c'),
  'packet_headers': files('packet.c'),
  'queue': files('queue.c'),
  'thread': files('thread.c'),
  'word': files('word.c'),
}

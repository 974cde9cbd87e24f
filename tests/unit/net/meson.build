# SPDX-License-Identifier: BSD-3-Clause
unit_tests += {
  'addr': files('addr.c'),
  'fragment': files('fragment.c'),
  'icmp': files('icmp.c'),
  'packet_headers': files('packet.c'),
  'parse': files('parse.c'),
}

# SPDX-License-Identifier: BSD-3-Clause
unit_tests += {
  'addr': files('addr.c'),
  'key': files('key.c'),
  'log': files('log.c'),
  'word': files('word.c'),
}

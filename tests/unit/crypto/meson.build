# SPDX-License-Identifier: BSD-3-Clause
unit_tests += {
  'aead': files('aead.c', 'harness.c'),
  'aead_memory': files('memory.c', 'harness.c'),
  'aead_poly_edges': files('poly_edges.c', 'harness.c'),
  'aead_select': files('select.c'),
}

constant_time = executable('test_aead_constant_time', 'constant_time.c', 'harness.c',
  include_directories: include_directories('..'),
  dependencies: [core, cmocka],
)
valgrind = find_program('valgrind', required: false)
if valgrind.found() and get_option('b_sanitize') == 'none'
  test('aead_constant_time', valgrind, args: ['--quiet', constant_time], suite: 'long', timeout: 300)
else
  # By itself, the program says why it is skipped.
  test('aead_constant_time', constant_time, suite: 'long')
endif

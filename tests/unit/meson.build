# SPDX-License-Identifier: BSD-3-Clause
# Each folder adds to `unit_tests`: a program's name, and its source files.
unit_tests = {}
foreach folder : ['util', 'net', 'crypto', 'wg', 'config', 'device', 'state', 'filter', 'datapath',
    'control', 'bench']
  subdir(folder)
endforeach

foreach name, test_sources : unit_tests
  program = executable('test_' + name, test_sources,
    include_directories: include_directories('.'),
    dependencies: [bench, cmocka],
  )
  test(name, program, timeout: 300)
endforeach

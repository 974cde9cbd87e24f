# SPDX-License-Identifier: BSD-3-Clause
# Each folder adds to `unit_tests`: a program's name, and its source files.
unit_tests = {}
foreach folder : ['util', 'crypto', 'wg', 'config', 'dpdk', 'state', 'datapath', 'control', 'bench']
  subdir(folder)
endforeach

foreach name, test_sources : unit_tests
  program = executable('test_' + name, test_sources,
    include_directories: include_directories('.', '../../src'),
    dependencies: [core, cmocka],
  )
  test(name, program, timeout: 300)
endforeach

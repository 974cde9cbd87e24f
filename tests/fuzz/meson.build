# SPDX-License-Identifier: BSD-3-Clause
# Each target: its sources, and the functions whose calls it takes over.
fuzz_targets = {
  'datapath': [[files('datapath/checks.c', 'datapath/target.c'), datapath_rig], datapath_rig_wraps],
  'capture': [files('capture.c'), ['queue_open', 'unix_listen']],
  'command': [files('command.c'), ['firewall_list_unsteady', 'firewall_read', 'host_flows_list',
    'reload_files', 'report_text', 'server_answer', 'server_defer', 'server_open_path', 'standby_call']],
  'config': [files('config.c'), ['file_read', 'stems_list']],
  'conntrack': [files('conntrack.c'), []],
  'engines': [files('engines.c'), []],
  'flows': [files('flows.c'), []],
  'guard_file': [files('guard_file.c'), []],
  'handshake': [files('handshake.c'), []],
  'hook_record': [files('hook_record.c'), []],
  'memif': [files('memif.c', 'heap_pool.c'), ['mmap64', 'munmap', 'recvmsg', 'sendmsg']],
  'netlink': [files('netlink.c'), ['clock_gettime', 'netlink_call', 'netlink_dump',
    'subscription_read']],
  'netlink_socket': [files('netlink_socket.c'), ['mnl_socket_recvfrom', 'mnl_socket_sendto',
    'sendmsg']],
  'offload': [files('offload.c'), []],
  'ruleset': [files('ruleset.c'), []],
  'server': [files('server.c'), []],
  'state_file': [files('state_file.c'), []],
}

# The targets are worth running under ASan only. Elsewhere they are there for clang-tidy.
sanitized = get_option('b_sanitize').contains('address')
libfuzzer = get_option('c_args').contains('-fsanitize=fuzzer-no-link')
seeds = custom_target(input: 'seeds.py', output: 'seeds',
  command: [find_program('python3'), '@INPUT@', '@OUTPUT@'],
  depend_files: files('datapath/seeds.py'),
  build_by_default: sanitized,
)

fuzzers = []
foreach name, target : fuzz_targets
  link_args = libfuzzer ? ['-fsanitize=fuzzer'] : []
  foreach function : target[1]
    link_args += '-Wl,--wrap=' + function
  endforeach
  program = executable('fuzz_' + name, target[0], libfuzzer ? [] : 'replay.c',
    # The fuzzer is to explore the gateway, not the checks on it.
    c_args: libfuzzer ? ['-fno-sanitize=fuzzer-no-link'] : [],
    link_args: link_args,
    dependencies: core,
    build_by_default: sanitized,
  )
  fuzzers += program
  if sanitized and not libfuzzer
    test('fuzz_' + name, program, args: seeds.full_path() / name, depends: seeds, timeout: 300)
  endif
endforeach
alias_target('fuzzers', fuzzers, seeds)

# SPDX-License-Identifier: BSD-3-Clause
sources += files(
  'capture.c',
  'commands.c',
  'control.c',
  'dns.c',
  'handshake.c',
  'health.c',
  'host.c',
  'lookup.c',
  'loop.c',
  'members.c',
  'owner.c',
  'path.c',
  'peer.c',
  'report.c',
  'retire.c',
  'server.c',
  'tunnels.c',
)
subdir('kernel')

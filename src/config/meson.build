# SPDX-License-Identifier: BSD-3-Clause
sources += files(
  'config.c',
  'conflicts.c',
  'edit.c',
  'files.c',
  'gateway.c',
  'loader.c',
  'names.c',
  'peer.c',
  'port.c',
  'request.c',
  'restart.c',
  'rule.c',
  'rule_syntax.c',
  'syntax.c',
  'tunnel.c',
  'values.c',
)

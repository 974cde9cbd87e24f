# SPDX-License-Identifier: BSD-3-Clause
sources += files(
  'fib.c',
  'guards.c',
  'kernel.c',
  'link.c',
  'mirror.c',
  'netlink.c',
  'policy.c',
  'port.c',
  'prefix_set.c',
  'resolver.c',
  'rib.c',
  'route_list.c',
  'route_message.c',
  'table.c',
  'translate.c',
  'tunnel.c',
)

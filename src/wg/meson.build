# SPDX-License-Identifier: BSD-3-Clause
sources += files(
  'cookie.c',
  'handshake.c',
  'hash.c',
  'keys.c',
  'noise.c',
  'rate_limiter.c',
  'timers.c',
  'wg.c',
)

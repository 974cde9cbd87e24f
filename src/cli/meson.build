# SPDX-License-Identifier: BSD-3-Clause
cli_sources = files(
  'bench.c',
  'bench_path.c',
  'capture.c',
  'check.c',
  'cli.c',
  'client.c',
  'down.c',
  'gateway.c',
  'health.c',
  'keys.c',
  'main.c',
  'nic.c',
  'pcapng.c',
  'run.c',
  'show.c',
)

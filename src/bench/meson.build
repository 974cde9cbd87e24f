# SPDX-License-Identifier: BSD-3-Clause
bench_sources = files(
  'crypto/crypto.c',
  'gen/gen.c',
  'gen/lab.c',
  'gen/ports.c',
  'gen/report.c',
  'gen/sink.c',
  'gen/source.c',
  'gen/trial.c',
  'model/fit.c',
  'model/model.c',
  'path/path.c',
  'path/result.c',
  'path/sandbox.c',
  'path/null_ports.c',
  'sites/neighbours.c',
  'sites/rules.c',
  'sites/sites.c',
  'sites/traffic.c',
  'variants/send_log.c',
  'variants/variant_threads.c',
  'variants/variant_worker.c',
  'variants/variants.c',
)
bench = declare_dependency(
  link_with: static_library('bench', bench_sources, dependencies: core),
  dependencies: core,
)
bench_cli_sources = files(
  'cli/bench.c',
  'cli/gen.c',
  'cli/main.c',
  'cli/model.c',
  'cli/model_measure.c',
  'cli/model_print.c',
  'cli/path.c',
  'cli/variants.c',
)

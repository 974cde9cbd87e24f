# SPDX-License-Identifier: BSD-3-Clause
unit_tests += {
  'latency': files('latency.c'),
  'send_log': files('send_log.c'),
  'model': files('model.c'),
  'path_result': files('path_result.c'),
}

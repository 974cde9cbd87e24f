# SPDX-License-Identifier: BSD-3-Clause
sources += files(
  'answer.c',
  'buffer.c',
  'core.c',
  'datapath.c',
  'hold.c',
  'placement.c',
  'reassembly.c',
  'rx.c',
  'rx_classify.c',
  'rx_host.c',
  'rx_refuse.c',
  'rx_seal.c',
  'tx.c',
  'tx_opened.c',
  'tx_port.c',
  'worker.c',
)

# SPDX-License-Identifier: BSD-3-Clause
sources += files(
  'machine.c',
  'pci.c',
  'pci_bind.c',
  'pmd.c',
)

#!/usr/bin/python3
# SPDX-License-Identifier: BSD-3-Clause
"""
Prints a man page, made from what is written elsewhere, so that the two cannot drift apart.

  manual.py commands BINARY            moonlane(8), from the program's own help
  manual.py files LOWDOWN MARKDOWN     moonlane.conf(5), from docs/configuration.md
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

COMMANDS_START = r""".TH MOONLANE 8 "" moonlane
.SH NAME
moonlane \- WireGuard site-to-site gateway on DPDK
.SH SYNOPSIS
.B moonlane
.I COMMAND
.RI [ OPTION ]...
.br
.B moonlane \-\-version
.SH DESCRIPTION
moonlane forwards between a site's network and WireGuard tunnels, outside the kernel.
The other end may be any WireGuard.
The unit
.B moonlane.service
runs it as a daemon.
.SH COMMANDS"""

COMMANDS_END = r""".SH EXIT STATUS
0 on success, 1 on failure, and 2 on wrong usage.
.SH FILES
.TP
.I /etc/moonlane/moonlane.conf
The machine: its cores and its ports.
.TP
.I /etc/moonlane/tunnels/
The tunnels and their peers.
.TP
.I /usr/libexec/moonlane/moonlane\-bench
The program that the commands bench, gen and model execute.
.TP
.I /usr/share/doc/moonlane/
The manual, which starts at install.md, and examples.
.SH SEE ALSO
.BR moonlane.conf (5),
.BR wg (8)"""

FILES_START = r""".TH MOONLANE.CONF 5 "" moonlane
.SH NAME
moonlane.conf \- configuration files of the moonlane gateway"""

FILES_END = """.SH SEE ALSO
.BR moonlane (8)"""


def escape(text: str) -> str:
    text = text.replace("\\", r"\e").replace("-", r"\-").replace("`", r"\(ga")
    return re.sub(r"^(?=[.'])", r"\\&", text, flags=re.MULTILINE)


def describe(binary: str, words: list[str]) -> Iterator[str]:
    """Help is a usage line and a summary, then commands or options, then details."""
    text = subprocess.check_output([binary, *words, "--help"], text=True)
    head, table, *details = text.strip().split("\n\n")
    title, *rows = table.splitlines()
    if title == "Commands:":
        for row in rows:
            yield from describe(binary, [*words, row.split()[0]])
        return

    usage, summary = head.removeprefix("Usage: ").split("\n", 1)
    yield f'.SS "{escape(usage)}"\n{escape(summary)}'
    for row in rows:
        if match := re.fullmatch(r" +((?:-\w, )?--\S+) (\S*) +(.*)", row):
            name, value, meaning = map(escape, match.groups())
            yield f".TP\n\\fB{name}\\fR \\fI{value}\\fR\n{meaning}"
        else:
            yield escape(row.strip())
    for paragraph in details:
        laid_out = "  " in paragraph
        yield f".PP\n.nf\n{escape(paragraph)}\n.fi" if laid_out else f".PP\n{escape(paragraph)}"


def tables_to_lists(markdown: str) -> str:
    """A table of prose does not fit a terminal, so each row becomes an item."""
    def items(table: re.Match[str]) -> str:
        heads, _, *rows = ([cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
                           for line in table[0].splitlines())
        return "".join(
            f"{row[0]}\n: " + " ".join(f"*{head}:* {cell.removesuffix('.')}."
                                       for head, cell in zip(heads[1:], row[1:]) if cell) + "\n\n"
            for row in rows)
    return re.sub(r"(^\|.*\n)+", items, markdown, flags=re.MULTILINE)


def convert(lowdown: str, path: str) -> str:
    markdown = tables_to_lists(Path(path).read_text(encoding="utf-8"))
    markdown = re.sub(r"\A# .*", "## Synopsis", markdown)
    markdown = re.sub(r"^## (.*)", lambda match: f"# {match[1].upper()}", markdown, flags=re.M)
    markdown = re.sub(r"^###", "##", markdown, flags=re.M)
    markdown = re.sub(r"\[([^]]+)\]\([^)]+\)", r"\1", markdown)
    return subprocess.check_output([lowdown, "-Tman", "--out-no-smarty", "--parse-no-metadata"],
                                   input=markdown, encoding="utf-8").strip()


def main() -> None:
    match sys.argv[1:]:
        case ["commands", binary]:
            print(COMMANDS_START, *describe(binary, []), COMMANDS_END, sep="\n")
        case ["files", lowdown, path]:
            print(FILES_START, convert(lowdown, path), FILES_END, sep="\n")
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()

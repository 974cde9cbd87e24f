# SPDX-License-Identifier: BSD-3-Clause
"""The results as a table for people."""

from typing import Any

Row = dict[str, Any]

COLUMNS = [
    ("TCP Gbit/s", "tcp_gbps", "{:.2f}"),
    ("least", "tcp_gbps_min", "{:.2f}"),
    ("most", "tcp_gbps_max", "{:.2f}"),
    ("CPUs", "cpu", "{:.2f}"),
    ("UDP Mpps", "udp_mpps", "{:.3f}"),
    ("offered", "udp_offered_mpps", "{:.3f}"),
    ("RTT us", "rtt_us", "{:.0f}"),
    ("jitter us", "jitter_us", "{:.0f}"),
    ("loss", "loss", "{:.2%}"),
    ("file s", "transfer_s", "{:.2f}"),
]


def grid(rows: list[Row]) -> list[str]:
    columns = [column for column in COLUMNS if column[1] in rows[0]]
    cells = [[f"MTU {rows[0]['mtu']}", *(title for title, _, _ in columns)]]
    cells += [[row["system"], *(form.format(row[key]) for _, key, form in columns)] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return ["  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])])
            for name, *figures in cells]


def ratios(rows: list[Row]) -> list[str]:
    rates = {row["system"]: row["tcp_gbps"] for row in rows if row.get("tcp_gbps")}
    ours = rates.pop("moonlane", None)
    if not ours or not rates:
        return []
    return ["moonlane's TCP: " + ", ".join(f"{ours / rate:.2f} x {name}"
                                           for name, rate in rates.items())]


def table(rows: list[Row]) -> str:
    lines = [f"{name}: {setup}" for name, setup in
             {row["system"]: row["setup"] for row in rows}.items()]
    lines += ["", "Rounds: {rounds}, of {seconds} s. Offloads on the links: {offloads}. "
              "File: {file_mib} MiB. Loss at {loss_pps} packets/s.".format(**rows[0])]
    for mtu in dict.fromkeys(row["mtu"] for row in rows):
        alike = [row for row in rows if row["mtu"] == mtu]
        lines += ["", *grid(alike), *ratios(alike)]
    return "\n".join(lines)

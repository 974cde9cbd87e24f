# SPDX-License-Identifier: BSD-3-Clause
"""
Checks that includes point one way between the folders of src/. Run it from the top of a checkout.

A header in include/moonlane/ belongs to the folder that has a .c file or a folder of its name,
unless OWNERS says otherwise.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Each folder may include those before it, but for the pair below.
ORDER = ["util", "crypto", "wg", "config", "dpdk", "state", "datapath", "control", "bench", "cli"]
FORBIDDEN = {("control", "datapath")}
# The first may use the private headers of the second: the benchmark rearranges the stages.
INSIDERS = {("bench", "datapath")}
OWNERS = {
    "aead": "crypto",
    "array": "util",
    "base": "util",
    "bypass": "state",
    "clock": "util",
    "message": "state",
    "neighbours": "state",
    "wg_session": "wg",
}
# Libraries that only some folders may use, by the start of their headers' names.
LIBRARIES = {
    "rte_": ORDER[ORDER.index("dpdk"):],
    "ini.h": ["config"],
}
PUBLIC = Path("include/moonlane")
INCLUDE = re.compile(r'\s*#\s*include\s*["<](.+?)[">]')


def folder_of(path: Path) -> str | None:
    if path.parts[0] == "src":
        return path.parts[1] if path.parts[1] in ORDER else None
    if path.stem in OWNERS:
        return OWNERS[path.stem]
    if path.stem in ORDER:
        return path.stem
    sources = [source.parts[1] for source in Path("src").rglob(f"{path.stem}.c")]
    return next((folder for folder in ORDER if folder in sources), None)


def objection(path: Path, folder: str, name: str) -> str | None:
    for start, users in LIBRARIES.items():
        if name.startswith(start) and folder not in users:
            return f"{folder} may not use {name}"
    found = [place / name for place in (path.parent, PUBLIC.parent) if (place / name).is_file()]
    if not found:
        return None
    header = found[0].resolve().relative_to(Path.cwd())
    owner = folder_of(header)
    if owner in (None, folder):
        return None
    if not header.is_relative_to(PUBLIC) and (folder, owner) not in INSIDERS:
        return f"{name} is private to {owner}; move it to {PUBLIC}/"
    if owner not in ORDER[:ORDER.index(folder)] or (folder, owner) in FORBIDDEN:
        return f"{folder} may not include {name}, which belongs to {owner}"
    return None


def errors(path: Path) -> Iterator[str]:
    folder = folder_of(path)
    if folder is None:
        yield f"{path}:1: belongs to no known folder; add it to scripts/check_includes.py"
        return
    for number, line in enumerate(path.read_text().splitlines(), 1):
        if (match := INCLUDE.match(line)) and (error := objection(path, folder, match[1])):
            yield f"{path}:{number}: {error}"


def main() -> int:
    paths = sorted([*Path("src").rglob("*.[ch]"), *PUBLIC.rglob("*.h")])
    found = [error for path in paths for error in errors(path)]
    print(*found, f"{len(paths)} files, {len(found)} errors", sep="\n")
    return 1 if found or not paths else 0


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/python3
# SPDX-License-Identifier: BSD-3-Clause
"""
Checks that the links, images and anchors in Markdown files lead somewhere.

  check_links.py DIRECTORY-OR-FILE...

A directory stands for all the *.md files below it. Links with a scheme, such as https:, are not
followed. Prints each dead link, and exits 1 if there is one.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

FENCED_CODE = re.compile(r"^ *(`{3,}|~{3,}).*?^ *\1", re.MULTILINE | re.DOTALL)
INLINE_CODE = re.compile(r"(`+)(?:(?!\n\n).)+?\1", re.DOTALL)
HEADING = re.compile(r"^#{1,6} +(.*?) *$", re.MULTILINE)
# The target of [text](target) or ![text](target), or that of a definition: [label]: target
LINK = re.compile(r"\]\(\s*([^)\s]+)[^)]*\)|^\[[^]]+\]: +(\S+)", re.MULTILINE)


def blank(pattern: re.Pattern[str], text: str) -> str:
    """Removes the matches, but keeps their newlines so that line numbers stay right."""
    return pattern.sub(lambda match: "\n" * match[0].count("\n"), text)


def prose(page: Path) -> str:
    return blank(FENCED_CODE, page.read_text(encoding="utf-8"))


def anchors(page: Path) -> Iterator[str]:
    """Yields the anchor of each heading, as GitHub names it."""
    seen: Counter[str] = Counter()
    for heading in HEADING.findall(prose(page)):
        text = re.sub(r"\]\([^)]*\)", "", heading)
        name = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
        yield f"{name}-{seen[name]}" if seen[name] else name
        seen[name] += 1


def fault(page: Path, link: str) -> str | None:
    url = urlsplit(link)
    if url.scheme or url.netloc:
        return None
    target = page.parent / unquote(url.path) if url.path else page
    if not target.exists():
        return "no such file"
    if url.fragment and target.suffix == ".md" and unquote(url.fragment) not in anchors(target):
        return "no such heading"
    return None


def dead_links(page: Path) -> Iterator[str]:
    text = blank(INLINE_CODE, prose(page))
    for match in LINK.finditer(text):
        link = match[1] or match[2]
        if reason := fault(page, link):
            line = text.count("\n", 0, match.start()) + 1
            yield f"{page}:{line}: {link}: {reason}"


def pages(path: Path) -> list[Path]:
    found = [path] if path.is_file() else sorted(path.rglob("*.md"))
    if not found:
        sys.exit(f"{path}: no Markdown file there")
    return found


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    dead = [line for name in sys.argv[1:] for page in pages(Path(name))
            for line in dead_links(page)]
    for line in dead:
        print(line)
    sys.exit(1 if dead else 0)


if __name__ == "__main__":
    main()

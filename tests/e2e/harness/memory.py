# SPDX-License-Identifier: BSD-3-Clause
"""Searches a running gateway's memory for keys."""

import os
import re

import pytest

from .gateway import sanitizer
from .vitals import proc, start_with

MAPPING = re.compile(r"^(\w+)-(\w+) rw.*\n(?:.*\n)*?VmFlags:(.*)", re.M)
PAGE = os.sysconf("SC_PAGESIZE")


def pages_in_use(memory, pages, first, end):
    """Their content. The top two bits of a pagemap entry say present and swapped."""
    tops = os.pread(pages.fileno(), 8 * (end - first), 8 * first)[7::8]
    return b"".join(os.pread(memory.fileno(), len(run[0]) * PAGE, (first + run.start()) * PAGE)
                    for run in re.finditer(rb"[\x40-\xff]+", tops))


def mappings(gateway):
    """The kind and the content of each that can be written."""
    smaps = proc(gateway, "smaps").read_text()
    with open(proc(gateway, "mem"), "rb") as memory, open(proc(gateway, "pagemap"), "rb") as pages:
        for start, end, flags in MAPPING.findall(smaps):
            if "mm" in flags.split():  # a packet socket's ring
                continue
            content = pages_in_use(memory, pages, int(start, 16) // PAGE, int(end, 16) // PAGE)
            yield ("locked" if "lo" in flags.split() else f"unlocked, at {start}",
                   content.replace(bytes(256), bytes(16)))  # most of it, and slow to search


def whereabouts(gateway, *secrets):
    """For each: the kinds of page that hold either half of it, clamped or not."""
    found = [set() for _ in secrets]
    for kind, content in mappings(gateway):
        for places, secret in zip(found, secrets):
            if secret[1:16] in content or secret[16:31] in content:
                places.add(kind)
    return found


def copies(gateway, key):
    """The kind of page of each."""
    return [kind for kind, content in mappings(gateway)
            for _ in range(max(content.count(key[:16]), content.count(key[16:])))]


def keys_of(session):
    return session.send_key, session.receive_key


def start_for_search(gateway, source=""):
    """With a free() that does nothing, so that no later use of a block hides a key left in it."""
    if sanitizer():
        pytest.skip("a sanitizer's memory is too large to search")
    return start_with(gateway, source + "void free(void *block) {}")

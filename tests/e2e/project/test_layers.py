# SPDX-License-Identifier: BSD-3-Clause
"""scripts/check_layers.py refuses each way in which a folder can come to depend on a higher one."""

import json
import subprocess
import sys

import pytest

from harness.gateway import ROOT

SOUND = {
    "include/moonlane/util/low.h": "void low(void);",
    "include/moonlane/wg/high.h": "void high(void);",
    "src/util/low.c": "void low(void) {}",
    "src/wg/high.c": '#include "moonlane/util/low.h"\nvoid high(void) { low(); }',
    "src/wg/private.h": "",
    "src/control/api/report.h": "",
    "src/datapath/rx/rx.h": "",
}


def check(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text + "\n")
    commands = [{"file": name, "output": name + ".o"} for name in files if name.endswith(".c")]
    for command in commands:
        subprocess.run(["cc", "-Iinclude", "-c", command["file"], "-o", command["output"]],
                       cwd=directory, check=True)
    (directory / "compile_commands.json").write_text(json.dumps(commands))
    return subprocess.run([sys.executable, ROOT / "scripts/check_layers.py", "."], cwd=directory,
                          capture_output=True, text=True)


def test_a_sound_tree_passes(tmp_path):
    assert check(tmp_path, SOUND).returncode == 0


@pytest.mark.parametrize("added, message", [
    ({"src/util/a.h": '#include "moonlane/wg/high.h"'}, "util may not include"),
    ({"src/util/a.c": "void high(void);\nvoid a(void) { high(); }"}, "may not call high"),
    ({"src/control/a.c": "void b(void);\nvoid a(void) { b(); }",
      "src/control/api/b.c": "void a(void);\nvoid b(void) { a(); }"}, "in a circle"),
    ({"src/cli/a.h": '#include "wg/private.h"'}, "is private to wg"),
    ({"src/control/peer/a.h": '#include "control/api/report.h"'}, "control/peer may not include"),
    ({"src/datapath/tx/a.h": '#include "../rx/rx.h"'}, "datapath/tx may not include"),
    ({"src/wg/a.h": "#include <rte_mbuf.h>"}, "wg may not use rte_mbuf.h"),
    ({"src/control/new/a.h": ""}, "is in no known folder"),
    ({f"src/util/{number}.h": "" for number in range(30)}, "has 31 files"),
])
def test_each_fault_is_named(tmp_path, added, message):
    done = check(tmp_path, SOUND | added)
    assert done.returncode == 1 and message in done.stdout and " 1 errors" in done.stdout

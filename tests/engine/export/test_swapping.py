"""An export that is killed while it replaces several files costs none of the old ones."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from checkpoint_doctor.engine.export.staging import write_whole

KILLED_SWAP = """
import os, sys
from pathlib import Path
from checkpoint_doctor.engine.export.staging import staged

replace, left = os.replace, int(sys.argv[1])

def replace_until_killed(source, destination):
    global left
    replace(source, destination)
    left -= 1
    if not left:
        os._exit(9)

os.replace = replace_until_killed
with staged(Path("a"), overwrite=True) as stage:
    stage.write(Path("a"), b"new")
    stage.write(Path("b"), b"new")
"""


@pytest.mark.parametrize(("renames", "expected"), [(1, b"old"), (3, b"old"), (4, b"new")])
def test_the_next_export_leaves_one_whole_set_of_files(renames, expected):
    for name in "ab":
        Path(name).write_bytes(b"old")
    assert subprocess.run([sys.executable, "-c", KILLED_SWAP, str(renames)]).returncode == 9
    write_whole(Path("other"), b"")
    assert sorted(os.listdir()) == ["a", "b", "other"]
    assert [Path(name).read_bytes() for name in "ab"] == [expected, expected]

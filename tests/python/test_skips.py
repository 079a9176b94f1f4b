"""Where skips are forbidden, conftest.py fails a run that has one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
MARKED = "@pytest.mark.skip(reason='no tool')\ndef test_it(): pass"


@pytest.mark.parametrize(
    ("file", "code", "forbid", "passes"),
    [
        ("test_new.py", MARKED, "", True),
        ("test_new.py", MARKED, "1", False),
        ("test_new.py", "def test_it(): pytest.skip('no tool')", "1", False),
        ("test_new.py", "pytest.skip('no tool', allow_module_level=True)", "1", False),
        ("test_public_files.py", MARKED, "1", True),
        ("test_deploy.py", MARKED, "1", False),
        ("test_deploy.py", MARKED.replace("test_it", "test_the_dockerfile_passes_hadolint"), "1", True),
    ],
    ids=["not-forbidden", "marked", "called", "whole-file", "listed-file", "beside-a-listed-test", "listed-test"],
)
def test_only_a_listed_skip_passes(tmp_path, file, code, forbid, passes):
    (tmp_path / file).write_text(f"import pytest\n{code}\n")
    env = os.environ | {"SNAPFLIGHT_FORBID_SKIPS": forbid}
    command = [sys.executable, "-m", "pytest", "-p", "conftest", "-o", f"pythonpath={HERE}", file]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (done.returncode == 0) == passes, done.stdout + done.stderr
    assert ("no tool (and tests/allowed_skips.toml does not list it)" in done.stdout) != passes

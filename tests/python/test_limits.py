"""Past a limit, a file is refused in clear words, within 1 GB. tests/cases/limits.py measures how soon."""

import json
import subprocess

import oversized
import pytest

from harness import HEXCAST


@pytest.mark.parametrize("name", oversized.CASES)
def test_refusal(name, tmp_path):
    write, words = oversized.CASES[name]
    command = [HEXCAST, *write(tmp_path), "--json"]
    done = subprocess.run(command, capture_output=True, preexec_fn=oversized.cap_memory, check=False)
    for path in tmp_path.iterdir():
        path.unlink()  # some look huge to whoever copies the folder
    assert done.returncode == 1
    assert words in json.loads(done.stdout)["error"]["message"]

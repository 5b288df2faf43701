"""Runs the hexcast command, and measures what it uses."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import BUILD, ROOT

MISSED_FLOOR = 3


@dataclass
class Usage:
    cpu_seconds: float  # with those of its children
    peak_mb: float  # resident, of all its processes together, mapped files included


def resident_mb(pid: int) -> float:
    """Of a process and its descendants."""
    with suppress(OSError):  # it has just ended
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")).split()
        return pages * os.sysconf("SC_PAGE_SIZE") / 1e6 + sum(resident_mb(int(child)) for child in children)
    return 0


def wait_for(process: subprocess.Popen[bytes]) -> Usage:
    """Memory is polled, since the kernel's figure for a child starts from its parent's peak."""
    start, peak_mb = time.monotonic(), 0.0
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        peak_mb = max(peak_mb, resident_mb(process.pid))
        time.sleep(min(0.1, 0.002 + (time.monotonic() - start) / 50))
    _, status, usage = ended
    process.returncode = os.waitstatus_to_exitcode(status)
    return Usage(usage.ru_utime + usage.ru_stime, peak_mb)


def measured(
    *arguments: object, environment: Mapping[str, str] = os.environ, may_miss_floor: bool = False
) -> tuple[Any, Usage]:
    """The command's report, and its usage. Raises RuntimeError if it fails."""
    search = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"  # from-pretrained starts a Python
    environment = {**environment, "PATH": search, "PYTHONPATH": str(ROOT / "python")}
    command = [str(word) for word in (BUILD / "hexcast", *arguments, "--json")]
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+", errors="replace") as stderr:
        process = subprocess.Popen(command, env=environment, stdout=stdout, stderr=stderr)
        usage = wait_for(process)
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode and not (may_miss_floor and process.returncode == MISSED_FLOOR):
            cause = stderr.read().strip()[-1000:] or stdout.read()[:1000]
            raise RuntimeError(f"hexcast {arguments[0]} ended with status {process.returncode}: {cause}")
        return json.load(stdout), usage


def hexcast(*arguments: object, may_miss_floor: bool = False) -> Any:
    return measured(*arguments, may_miss_floor=may_miss_floor)[0]

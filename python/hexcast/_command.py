"""Compiles through the `hexcast` command, which alone knows how to reach a device and ask for its chip."""

import importlib.metadata
import json
import signal
import subprocess
from pathlib import Path
from typing import Any

from hexcast import _c
from hexcast._errors import Error, error_for


def _find_command() -> Path:
    if (built := _c.LIBRARY_PATH.with_name("hexcast")).is_file():
        return built
    for file in importlib.metadata.files("hexcast") or ():
        if file.name == "hexcast":
            return Path(str(file.locate()))
    raise Error("the hexcast command is missing: install the package again", "io_error")


def run_command(words: list[str], verbose: bool) -> dict[str, Any]:
    """Runs the command with --json, and returns the object that it prints."""
    command = [str(_find_command()), *words, "--json"]
    errors = None if verbose else subprocess.DEVNULL  # the report repeats the warnings
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as process:
        try:
            printed = process.communicate()[0]
        except BaseException:
            process.send_signal(signal.SIGTERM)
            raise
    if not printed:
        raise Error(f"the hexcast command ended with status {process.returncode}")
    result: dict[str, Any] = json.loads(printed)
    if "error" in result:
        raise error_for(result["error"]["code"], result["error"]["message"])
    return result

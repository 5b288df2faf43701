"""What the benchmarks keep between runs, under build/bench-cache.

Each entry has a key: a hash of all that went into it. An entry with another key, or that was left unfinished, is made
again.
"""

import fcntl
import functools
import hashlib
import importlib.metadata
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench import BUILD

CACHE = BUILD / "bench-cache"


def key_of(*parts: object) -> str:
    """A path stands for its file's contents."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.read_bytes() if isinstance(part, Path) else repr(part).encode())
    return digest.hexdigest()[:16]


@functools.cache
def versions(*packages: str) -> list[str]:
    return [importlib.metadata.version(package) for package in packages]


@functools.cache
def build_key() -> str:
    """Changes with hexcast's code."""
    return key_of(BUILD / "hexcast", BUILD / "hexcast-qnn-worker")


def scratch(name: str) -> Path:
    """A folder for files that every run writes anew."""
    (path := CACHE / "scratch" / name).mkdir(parents=True, exist_ok=True)
    return path


def folder(name: str, key: str, fill: Callable[[Path], object]) -> Path:
    """Two benchmarks may ask for one folder at once. The second waits for the first to fill it."""
    (path := CACHE / name).parent.mkdir(parents=True, exist_ok=True)
    with Path(f"{path}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (path / "key").exists() or (path / "key").read_text() != key:
            shutil.rmtree(path, ignore_errors=True)
            path.mkdir()
            fill(path)
            (path / "key").write_text(key)
    return path


def load(name: str, key: str) -> Any:
    """None if nothing is kept with that key."""
    path = CACHE / f"{name}.json"
    return json.loads(path.read_text()).get(key) if path.exists() else None


def store(name: str, key: str, value: object) -> None:
    (unfinished := CACHE / f"{name}.unfinished").parent.mkdir(parents=True, exist_ok=True)
    unfinished.write_text(json.dumps({key: value}))
    unfinished.replace(CACHE / f"{name}.json")


def result(name: str, key: str, measure: Callable[[], object]) -> Any:
    if load(name, key) is None:
        store(name, key, measure())
    return load(name, key)

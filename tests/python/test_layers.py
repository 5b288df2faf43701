"""The shape of the source tree: dependencies point one way, and no function is dead."""

import functools
import re
import subprocess

from harness import BUILD, ROOT

SOURCE = ROOT / "src"


@functools.cache
def layers():
    """Each folder's height, from the table in docs/architecture.md. Folders that share a row may not use each other."""
    table = (ROOT / "docs/architecture.md").read_text().split("## Folders")[1].split("\n## ")[0]
    rows = [re.findall(r"`(.+?)`", line.split("|")[2]) for line in table.splitlines() if line.startswith("|")]
    return {folder: height for height, row in enumerate(rows) for folder in row}


def layer_of(path):
    """A folder that is not listed belongs to the nearest one above it that is."""
    listed = [str(folder) for folder in path.relative_to(SOURCE).parents if str(folder) in layers()]
    assert listed, f"docs/architecture.md does not list the folder of {path}"
    return listed[0]


def points_down(user, used):
    return layer_of(user) == layer_of(used) or layers()[layer_of(user)] > layers()[layer_of(used)]


@functools.cache
def symbols():
    """The global names that each source file defines, and those that it takes from others."""
    defined, taken = {}, {}
    for path in BUILD.glob("**/CMakeFiles/*.dir/**/*.c.o"):
        folder, inner = re.fullmatch(r"(.*?)/?CMakeFiles/[^/]+/(.*)\.o", str(path.relative_to(BUILD))).groups()
        source = ROOT / folder / inner
        if SOURCE not in source.parents or not source.exists():
            continue
        for line in subprocess.check_output(["nm", "--extern-only", path], text=True).splitlines():
            kind, name = line.split()[-2:]
            if kind == "U":
                taken.setdefault(source, set()).add(name)
            elif name != "main":
                defined[name] = source
    assert "hx_session_run" in defined
    return defined, taken


def test_every_listed_folder_exists():
    assert layers() and [folder for folder in layers() if not (SOURCE / folder).is_dir()] == []


def test_includes_point_down():
    pairs = [
        (path, SOURCE / name)
        for path in SOURCE.rglob("*.[ch]")
        for name in re.findall(r'^#include "(?!hexcast/)(.+)"', path.read_text(), re.M)
    ]
    assert pairs and [pair for pair in pairs if not points_down(*pair)] == []


def test_calls_point_down():
    defined, taken = symbols()
    calls = [(user, name) for user, names in taken.items() for name in names if name in defined]
    assert calls and [(user, name) for user, name in calls if not points_down(user, defined[name])] == []


def test_every_function_is_public_or_used():
    texts = [path.read_text() for folder in ("include", "bench", "tests") for path in (ROOT / folder).rglob("*.[ch]")]
    defined, taken = symbols()
    used = set(re.findall(r"\w+", " ".join(texts))).union(*taken.values())
    used_in_some_isa = {(defined[name], name.rpartition("_")[0]) for name in used & defined.keys()}

    def is_used_at_home(name, source):
        mentions = len(re.findall(rf"\b{name}\b", source.read_text()))
        return mentions > 1 if mentions else (source, name.rpartition("_")[0]) in used_in_some_isa

    assert [name for name, source in defined.items() if name not in used and not is_used_at_home(name, source)] == []

"""The shape of the source tree: dependencies point one way, between and within folders, and no function is dead."""

import ast
import functools
import graphlib
import re
import subprocess

import pytest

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
    sources = {}
    for folder in [BUILD / "CMakeFiles", BUILD / "src"]:
        for path in folder.rglob("*.c.o"):
            parent, inner = re.fullmatch(r"(.*?)/?CMakeFiles/[^/]+/(.*)\.o", str(path.relative_to(BUILD))).groups()
            source = (ROOT / parent / inner.replace("__/", "../")).resolve()
            if SOURCE in source.parents and source.exists():
                sources[str(path)] = source
    listing = subprocess.check_output(["nm", "--extern-only", "--print-file-name", *sources], text=True)
    for line in listing.splitlines():
        source, (kind, name) = sources[line.rpartition(":")[0]], line.split()[-2:]
        if kind == "U":
            taken.setdefault(source, set()).add(name)
        elif name != "main":
            defined[name] = source
    assert "hx_session_run" in defined
    return defined, taken


def includes():
    return [
        (path, SOURCE / name)
        for path in SOURCE.rglob("*.[ch]")
        for name in re.findall(r'^#include "(?!hexcast/)(.+)"', path.read_text(), re.M)
    ]


def calls():
    defined, taken = symbols()
    return [(user, defined[name]) for user, names in taken.items() for name in names if name in defined]


def python_imports():
    """Those inside functions and those only for type checking count too."""
    for path in (ROOT / "python/hexcast").glob("_[!_]*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("hexcast"):
                modules = [node.module.partition(".")[2]] if "." in node.module else [a.name for a in node.names]
                yield from ((path, path.with_name(f"{module}.py")) for module in modules)


def cycles(pairs):
    """One for each folder that has any. A source file and its header count as one."""
    folders, found = {}, []
    for user, used in pairs:
        if user.parent == used.parent and user.stem != used.stem:
            folders.setdefault(user.parent, graphlib.TopologicalSorter()).add(user.stem, used.stem)
    for folder, sorter in folders.items():
        try:
            sorter.prepare()
        except graphlib.CycleError as error:
            found.append(f"{folder}: " + " -> ".join(reversed(error.args[1])))
    return found


def test_every_listed_folder_exists():
    assert layers() and [folder for folder in layers() if not (SOURCE / folder).is_dir()] == []


@pytest.mark.parametrize("uses", [includes, calls])
def test_dependencies_point_down(uses):
    assert uses()
    assert [f"{user} -> {used}" for user, used in uses() if not points_down(user, used)] == []


def test_the_files_of_a_folder_form_no_cycle():
    assert cycles(includes() + calls()) == []


def test_the_python_modules_form_no_cycle():
    assert list(python_imports())
    assert cycles(python_imports()) == []


def test_a_cycle_is_found():
    a, b, c = (SOURCE / "ir" / name for name in ("a.c", "b.h", "c.c"))
    assert cycles([(a, b), (b, c)]) == []
    assert len(cycles([(a, b), (b, c), (c, a.with_suffix(".h"))])) == 1


def test_every_function_is_public_or_used():
    folders = "include", "java", "bench", "tests"
    texts = [path.read_text() for folder in folders for path in (ROOT / folder).rglob("*.[ch]")]
    defined, taken = symbols()
    used = set(re.findall(r"\w+", " ".join(texts))).union(*taken.values())
    used_in_some_isa = {(defined[name], name.rpartition("_")[0]) for name in used & defined.keys()}

    def is_used_at_home(name, source):
        mentions = len(re.findall(rf"\b{name}\b", source.read_text()))
        return mentions > 1 if mentions else (source, name.rpartition("_")[0]) in used_in_some_isa

    assert [name for name, source in defined.items() if name not in used and not is_used_at_home(name, source)] == []

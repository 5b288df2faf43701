"""Measures what compiling costs on the zoo, how soon a file past a limit is refused, and how costs grow below them.

    limits.py build/hexcast ZOO [--only zoo refusals nodes bytes]

Times are CPU times, user and system, so that other work on the machine counts for little. `bytes` needs 9 GB of
temporary space and as much memory.
"""

import argparse
import json
import os
import shutil
import struct
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path

from oversized import CASES, MEGABYTE, SMALL_MODEL, Nodes, cap_memory, listed, rewrite, write_with_nodes

MOST_GROWTH = 15  # for 10 times the size; quadratic is 100
# A child's peak starts out as that of the process that forked it, so a small one does the forking.
MEASURE = """import os, sys
quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
print(os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)"""


def cost(*command: object, status: int = 0, set_up: Callable | None = None) -> tuple[float, int]:
    """Seconds, and peak resident bytes."""
    words = [os.fspath(word) for word in command]
    ended, seconds, peak = subprocess.check_output(
        [sys.executable, "-S", "-c", MEASURE, *words], preexec_fn=set_up
    ).split()
    if int(ended) != status:
        sys.exit(f"{' '.join(words)} exits with {int(ended)}")
    return float(seconds), int(peak)


def compile_cost(binary: str, model: Path, scratch: Path) -> tuple[float, int]:
    return cost(binary, "compile", model, "-o", scratch / "program.hxp", "--no-verify")


def verdict(passed: bool, text: str) -> bool:
    print("ok  " if passed else "FAIL", text, flush=True)
    return passed


def check_model(binary: str, model: Path, scratch: Path) -> bool:
    start = time.process_time()
    shutil.copyfile(model, scratch / "copy")
    most_seconds, most_bytes = 2 + time.process_time() - start, 2.5 * model.stat().st_size + 100 * MEGABYTE
    seconds, peak = compile_cost(binary, model, scratch)
    return verdict(
        seconds <= most_seconds and peak <= most_bytes,
        f"{model.parent.name}: {seconds:.2f} s of {most_seconds:.2f}, "
        f"{peak / MEGABYTE:.0f} MB of {most_bytes / MEGABYTE:.0f}",
    )


def check_refusal(binary: str, name: str, scratch: Path) -> bool:
    seconds, peak = cost(binary, *CASES[name][0](scratch), status=1, set_up=cap_memory)
    return verdict(seconds < 1, f"{name} is refused in {seconds:.2f} s and {peak / MEGABYTE:.0f} MB")


def deep(nodes: Nodes, count: int) -> dict:
    """Residual blocks of views, in-place ops and layers."""
    x, row, one = nodes.input, (1, 3, 9), {"as_ints": [1]}
    while len(nodes.added) < count:
        y = nodes.add("avg_pool2d.default", self=x, kernel_size={"as_ints": [3]}, stride=one, padding=one)
        y = nodes.add("mul.Tensor", self=y, other={"as_float": 1 / (2 + len(nodes.added))})
        y = nodes.add("relu_.default", self=y)
        part = nodes.add("select.int", row, self=y, dim={"as_int": 2}, index={"as_int": 1})
        nodes.add("sigmoid_.default", row, self=part)
        x = nodes.add("add.Tensor", self=x, other=nodes.add("softmax.int", self=y, dim={"as_int": 1}))
    return x


def steps(nodes: Nodes, count: int) -> list[dict]:
    results = [nodes.input]
    while len(results) < count:
        results.append(nodes.add("softmax.int", self=results[-1], dim={"as_int": 2 + len(results) % 2}))
    return results


def wide(nodes: Nodes, count: int) -> dict:
    """As in a recurrent layer, all results are joined at the end."""
    return nodes.mix_in(nodes.add("cat.default", (count, 3, 6, 9), tensors=listed(*steps(nodes, count))))


def nested(nodes: Nodes, count: int) -> dict:
    """As in a backward pass, all results are alive at once, and are read in reverse."""
    x = nodes.input
    for result in reversed(steps(nodes, count // 3)):
        x = nodes.add("softmax.int", self=nodes.add("add.Tensor", self=x, other=result), dim={"as_int": 3})
    return x


def write_heavy_model(path: Path, megabytes: int) -> Path:
    """Has one weight of about that size."""
    width = 3 * 6 * 9
    rows, meta = megabytes * MEGABYTE // (4 * width), {}

    def build(nodes: Nodes) -> dict:
        weight = nodes.tensor((rows, width))
        meta.update(nodes.graph["tensor_values"][weight["as_tensor"]["name"]])
        nodes.graph["inputs"].insert(0, weight)
        nodes.signature["input_specs"].insert(0, {"parameter": {"arg": weight["as_tensor"], "parameter_name": "big"}})
        x = nodes.add("view.default", (1, width), self=nodes.input, size={"as_ints": [1, width]})
        return nodes.mix_in(nodes.add("linear.default", (1, rows), input=x, weight=weight))

    def add_weight(archive: zipfile.ZipFile, name: str, data: bytes) -> None:
        index = json.loads(data)
        index["config"]["big"] = {"path_name": "big", "tensor_meta": meta}
        with archive.open(name.rpartition("/")[0] + "/big", "w", force_zip64=True) as entry:
            block = struct.pack("<4f", 1e-7, -2e-7, 3e-7, -1e-7) * (MEGABYTE // 16)
            for _ in range(megabytes):
                entry.write(block)
        archive.writestr(name, json.dumps(index))

    return rewrite(path, "weights_config.json", add_weight, write_with_nodes(path.with_suffix(".light"), build))


def check_growth(binary: str, name: str, size: int, write: Callable[[Path, int], Path], scratch: Path) -> bool:
    """Compiles, then loads and runs once, at a size and at ten times that."""
    run = [binary, "run", scratch / "program.hxp", "--input", SMALL_MODEL.with_name("inputs.safetensors")]
    costs = []
    for each in (size, 10 * size):
        model = write(scratch / "model.pt2", each)
        costs.append([compile_cost(binary, model, scratch), cost(*run, "--threads", "1")])
    results = []
    for step, small, large in zip(("compile", "load and run"), *costs, strict=True):
        figures = " and ".join(f"{seconds:.2f} s, {peak / MEGABYTE:.0f} MB" for seconds, peak in (small, large))
        passed = large[0] < MOST_GROWTH * max(small[0], 0.02) and large[1] < MOST_GROWTH * small[1]
        results.append(verdict(passed, f"{size} and {10 * size} {name}, {step}: {figures}"))
    return all(results)


def check_node_growth(binary: str, shape: Callable, count: int, scratch: Path) -> bool:
    def write(path: Path, size: int) -> Path:
        return write_with_nodes(path, lambda nodes: shape(nodes, size))

    return check_growth(binary, f"nodes, {shape.__name__}", count, write, scratch)


def node_count(binary: str, model: Path) -> int:
    return sum(
        json.loads(subprocess.check_output([binary, "inspect", model, "--json"]))["methods"][0]["op_counts"].values()
    )


def main() -> int:
    parts = ["zoo", "refusals", "nodes", "bytes"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("zoo", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    binary, models, results = args.binary, sorted(args.zoo.rglob("model.pt2")), []
    if not models:
        sys.exit(f"there is no model.pt2 in {args.zoo}")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if "zoo" in args.only:
            results += [check_model(binary, model, scratch) for model in models]
        if "refusals" in args.only:
            results += [check_refusal(binary, name, scratch) for name in CASES]
        if "nodes" in args.only:
            most = max(node_count(binary, model) for model in models)
            results += [check_node_growth(binary, shape, most, scratch) for shape in (deep, wide, nested)]
        if "bytes" in args.only:
            results.append(check_growth(binary, "MB of weights", 440, write_heavy_model, scratch))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

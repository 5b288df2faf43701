"""Checks the time and memory that compiling for the CPU takes, on the zoo and on very long graphs.

    limits.py build/hexcast ZOO

Times are CPU times, user and system, so that other work on the machine counts for little.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

MEGABYTE = 1 << 20
SMALL_MODEL = Path(__file__).with_name("torch_versions") / "torch_2.13" / "model.pt2"


def compile_cost(binary: str, model: Path, scratch: Path) -> tuple[float, int]:
    """Seconds, and peak resident bytes."""
    command = [binary, "compile", model, "-o", scratch / "program.hxp", "--no-verify"]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"{model} does not compile")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def check_model(binary: str, model: Path, scratch: Path) -> bool:
    start = time.process_time()
    shutil.copyfile(model, scratch / "copy")
    most_seconds, most_bytes = 2 + time.process_time() - start, 2.5 * model.stat().st_size + 100 * MEGABYTE
    seconds, peak = compile_cost(binary, model, scratch)
    passed = seconds <= most_seconds and peak <= most_bytes
    print(
        f"{'ok  ' if passed else 'FAIL'} {model.parent.name}: {seconds:.2f} s of {most_seconds:.2f}, "
        f"{peak / MEGABYTE:.0f} MB of {most_bytes / MEGABYTE:.0f}"
    )
    return passed


def lengthen(program: dict, node_count: int) -> None:
    """Puts residual blocks of views, in-place ops and layers before the first node. Export would take minutes."""
    graph = program["graph_module"]["graph"]
    first, nodes = graph["nodes"][0], []

    def add(op: str, like: str = "pixels", **arguments: dict) -> dict:
        name = f"added_{len(nodes)}"
        graph["tensor_values"][name] = graph["tensor_values"][like]
        result = {"as_tensor": {"name": name}}
        inputs = [{"name": key, "arg": value} for key, value in arguments.items()]
        nodes.append(first | {"target": f"torch.ops.aten.{op}", "name": name, "inputs": inputs, "outputs": [result]})
        return result

    pixels = graph["tensor_values"]["pixels"]
    graph["tensor_values"]["row"] = pixels | {key: pixels[key][:2] + pixels[key][3:] for key in ("sizes", "strides")}
    x = first["inputs"][0]["arg"]
    while len(nodes) < node_count:
        y = add(
            "avg_pool2d.default",
            self=x,
            kernel_size={"as_ints": [3]},
            stride={"as_ints": [1]},
            padding={"as_ints": [1]},
        )
        y = add("relu_.default", self=add("mul.Tensor", self=y, other={"as_float": 1 / (2 + len(nodes))}))
        add("sigmoid_.default", "row", self=add("select.int", "row", self=y, dim={"as_int": 2}, index={"as_int": 1}))
        x = add("add.Tensor", self=x, other=add("softmax.int", self=y, dim={"as_int": 1}))
    graph["nodes"][0] = first | {"inputs": [{"name": "input", "arg": x}, *first["inputs"][1:]]}
    graph["nodes"][:0] = nodes


def write_long_model(path: Path, node_count: int) -> None:
    with zipfile.ZipFile(SMALL_MODEL) as small, zipfile.ZipFile(path, "w") as long:
        for name in small.namelist():
            data = small.read(name)
            if name.endswith("models/model.json"):
                lengthen(program := json.loads(data), node_count)
                data = json.dumps(program).encode()
            long.writestr(name, data)


def check_growth(binary: str, scratch: Path) -> bool:
    costs = []
    for node_count in (7500, 30000):
        write_long_model(scratch / "long.pt2", node_count)
        costs.append(compile_cost(binary, scratch / "long.pt2", scratch))
        print(f"     {node_count} nodes: {costs[-1][0]:.2f} s, {costs[-1][1] / MEGABYTE:.0f} MB")
    growth = costs[1][0] / costs[0][0]
    passed = growth < 6  # linear is 4, and quadratic 16
    print(f"{'ok  ' if passed else 'FAIL'} 4 times the nodes take {growth:.1f} times as long")
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("zoo", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        results = [check_model(args.binary, model, Path(scratch)) for model in sorted(args.zoo.rglob("model.pt2"))]
        return 0 if check_growth(args.binary, Path(scratch)) and results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

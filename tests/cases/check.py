"""Compile and run every case in a folder, and compare with what PyTorch gave.

    check.py build/hexcast CASES --min-sqnr 80
    check.py build/hexcast CASES --min-sqnr 30 -- --soc SM8650 --precision fp16

Flags after `--` go to `hexcast compile`. Floats are held to the SQNR, all else to equality.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

sys.path.append(str(Path(__file__).resolve().parents[1] / "python"))
from harness import sqnr_db


class Mismatch(Exception):
    pass


def hexcast(binary: str, *arguments: object) -> str:
    done = subprocess.run([binary, *map(str, arguments)], capture_output=True, text=True, timeout=3600)
    if done.returncode:
        raise Mismatch(f"{arguments[0]} exited {done.returncode}: {done.stderr.strip()[-200:]}")
    return done.stdout


def score(expected: np.ndarray, actual: np.ndarray) -> float:
    if (expected.shape, expected.dtype) != (actual.shape, actual.dtype):
        raise Mismatch(f"got {actual.dtype}{actual.shape}, expected {expected.dtype}{expected.shape}")
    if not (np.isfinite(actual).all() or np.array_equal(expected, actual)):
        raise Mismatch("an output is not finite")
    return sqnr_db(expected, actual)


def run_case(binary: str, case: Path, flags: list[str]) -> tuple[float, dict]:
    """The worst output's SQNR, and the compile report."""
    with tempfile.TemporaryDirectory() as scratch:
        program, result = Path(scratch, "program.hxp"), Path(scratch, "result.safetensors")
        report = json.loads(hexcast(binary, "compile", case / "model.pt2", "-o", program, "--json", *flags))
        hexcast(binary, "run", program, "--input", case / "inputs.safetensors", "-o", result)
        actual, expected = load_file(result), load_file(case / "expected.safetensors")
    if actual.keys() != expected.keys():
        raise Mismatch(f"got outputs {sorted(actual)}, expected {sorted(expected)}")
    return min(score(expected[name], actual[name]) for name in expected), report


def main() -> int:
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("folders", type=Path, nargs="+", help="cases, or folders of cases")
    parser.add_argument("--min-sqnr", type=float, required=True)
    parser.add_argument("--min-whole", type=int, default=0, help="cases that must be one NPU graph with no CPU node")
    args = parser.parse_args(sys.argv[1:split])

    cases = sorted(model.parent for folder in args.folders for model in folder.rglob("model.pt2"))
    passed = whole = 0
    for case in cases:
        try:
            sqnr, report = run_case(args.binary, case, sys.argv[split + 1 :])
        except (Mismatch, subprocess.TimeoutExpired) as error:
            print(f"FAIL {case.name}: {error}", flush=True)
            continue
        right, partitions, on_cpu = sqnr >= args.min_sqnr, report["npu_partitions"], len(report["cpu_nodes"])
        passed += right
        whole += right and partitions == 1 and on_cpu == 0
        print(
            f"{'ok  ' if right else 'FAIL'} {case.name}: {sqnr:.0f} dB, {partitions} NPU graphs, {on_cpu} CPU nodes",
            flush=True,
        )
    print(f"{passed} of {len(cases)} right, {whole} whole on the NPU")
    return 0 if cases and passed == len(cases) and whole >= args.min_whole else 1


if __name__ == "__main__":
    sys.exit(main())

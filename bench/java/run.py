"""Times one call of a tiny program from C and from Java."""

import argparse
import subprocess
from pathlib import Path

from bench import BUILD, ROOT, pages


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", nargs="?", default=ROOT / "tests/fuzz/corpus/hxp/state.hxp")
    program = parser.parse_args().program
    java: list[str | Path] = [
        "java",
        f"-Djava.library.path={BUILD}",
        "-cp",
        BUILD / "hexcast.jar",
        ROOT / "bench/java/CallCost.java",
    ]
    printed = subprocess.check_output([BUILD / "bench_call_cost", program], text=True)
    printed += subprocess.check_output([*java, program], text=True)
    rows = [line.split(": ") for line in printed.splitlines()]
    pages.publish("java", pages.table(["Caller", "Microseconds a call"], rows))


if __name__ == "__main__":
    main()

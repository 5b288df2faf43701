"""Finds the largest tiles' inner loops in the Arm build, counts their spills, and has llvm-mca time them.

The limit is llvm-mca's time for the loop's multiplies alone. Its model has no cache misses. Exits 1 if a loop spills.
"""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

from bench import BUILD, pages

# llvm-mca has models of the Neoverse cores, which are these phone cores' twins. LLVM 19 has all three.
CORES = {"Cortex-A710": "neoverse-n2", "Cortex-X1": "neoverse-v1", "Cortex-X3": "neoverse-v2"}
MCA = os.environ.get("LLVM_MCA", "llvm-mca-19")
ITERATIONS = 300
# The kernel set, a function of it, its multiply, and whether the loop unpacks nibbles, which takes an `and`.
LOOPS = {
    "fp32": ("f32_neon", "multiply_6x4", "fmla", False),
    "w8a8, dotprod": ("int_dotprod", "multiply_dotprod", "sdot", False),
    "w8a16, dotprod": ("int_dotprod", "multiply_wide", "sdot", False),
    "w4a16, dotprod": ("int_dotprod", "multiply_wide", "sdot", True),
    "depthwise, dotprod": ("int_dotprod", "depthwise", "sdot", False),
    "w8a8, i8mm": ("int_i8mm", "multiply_i8mm", "smmla", False),
    "w8a16, i8mm": ("int_i8mm", "multiply_wide", "smmla", False),
    "w4a16, i8mm": ("int_i8mm", "multiply_wide", "smmla", True),
}
# A language model's loops, and the products in one pass of each: rows, times a block of 32, times a panel's columns.
BLOCK_LOOPS = {
    "prefill, neon, 4 bits": (("int_neon", "multiply_many_rows", "smlal", False), 4 * 32 * 8),
    "prefill, dotprod": (("int_dotprod", "multiply_many_rows", "sdot", False), 4 * 32 * 16),
    "prefill, i8mm": (("int_i8mm", "multiply_many_rows", "smmla", False), 4 * 32 * 16),
    "one row, neon, 4 bits": (("int_neon", "multiply_blocks", "smlal", True), 32 * 8),
    "one row, dotprod and i8mm, 4 bits": (("int_dotprod", "multiply_blocks", "sdot", True), 32 * 16),
    "one row, dotprod and i8mm, 8 bits": (("int_dotprod", "multiply_blocks", "sdot", False), 32 * 16),
}


def innermost_loops(objects: list[Path], function: str) -> list[list[str]]:
    """Each is the instructions between a backward branch's target and that branch, with no other branch among them."""
    command = ["aarch64-linux-gnu-objdump", "--disassemble", "--no-show-raw-insn", *map(str, objects)]
    listing = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    loops = []
    for name, body in re.findall(r"^\w+ <(\S+)>:\n((?:.+\n)+)", listing, re.MULTILINE):
        straight: dict[int, str] = {}
        for address, instruction in re.findall(r"^ *(\w+):\t(.+)", body if function in name else "", re.MULTILINE):
            if not (branch := re.match(r"(?:b|b\.\w+|[ct]bn?z)\t(?:.+, )?(\w+) <", instruction)):
                straight[int(address, 16)] = instruction
                continue
            if (target := int(branch[1], 16)) in straight:
                loops.append([line for at, line in straight.items() if at >= target] + ["b.ne 0"])
            straight = {}
    return loops


def only(loop: list[str], mnemonic: str) -> list[str]:
    return [line for line in loop if line.split()[0] == mnemonic]


def cycles(core: str, loop: list[str]) -> int:
    command = [MCA, "-mtriple=aarch64", f"-mcpu={core}", "-mattr=+i8mm", f"-iterations={ITERATIONS}"]
    report = subprocess.run(command, input="\n".join(loop), check=True, capture_output=True, text=True).stdout
    return int(re.findall(r"Total Cycles: *(\d+)", report)[0])


def find_loop(build: Path, kernels: str, function: str, multiply: str, nibbles: bool) -> list[str]:
    loops = innermost_loops(sorted(build.glob(f"**/hexcast_{kernels}.dir/**/*.o")), function)
    wanted = [loop for loop in loops if bool(only(loop, "and")) == nibbles]
    return max(wanted, key=lambda each: len(only(each, multiply)))


def spills(loop: list[str]) -> int:
    return sum("[sp" in line for line in loop)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=BUILD / "aarch64")
    parser.add_argument("--only-spills", action="store_true", help="needs no llvm-mca")
    args = parser.parse_args()
    cores = {} if args.only_spills else CORES
    tiles, blocks, all_spills = [], [], 0
    for title, description in LOOPS.items():
        loop = find_loop(args.build, *description)
        multiplies = only(loop, description[2])
        shares = [f"{cycles(core, multiplies) / cycles(core, loop):.0%}" for core in cores.values()]
        tiles.append([title, len(loop), len(multiplies), spills(loop), *shares])
        all_spills += spills(loop)
    for title, (description, products) in BLOCK_LOOPS.items():
        loop = find_loop(args.build, *description)
        rates = [f"{products * ITERATIONS / cycles(core, loop):.0f}" for core in cores.values()]
        blocks.append([title, len(loop), spills(loop), *rates])
        all_spills += spills(loop)
    header = ["Loop", "Instructions", "Multiplies", "Spills", *cores]
    pages.publish("arm-tiles", pages.table(header, tiles), names_processor=False)
    pages.publish("arm-blocks", pages.table(["Loop", "Instructions", "Spills", *cores], blocks), names_processor=False)
    return 1 if all_spills else 0


if __name__ == "__main__":
    sys.exit(main())

"""Finds the largest tiles' inner loops in the Arm build, counts their spills, and has llvm-mca time them.

The limit is llvm-mca's time for the loop's multiplies alone. Its model has no cache misses. Exits 1 if a loop spills.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

# llvm-mca has models of the Neoverse cores, which are these phone cores' twins. LLVM 19 has all three.
CORES = {"Cortex-A710": "neoverse-n2", "Cortex-X1": "neoverse-v1", "Cortex-X3": "neoverse-v2"}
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
    "prefill, neon, 4 bits": ("int_neon", "multiply_many_rows", "smlal", False),
    "prefill, dotprod": ("int_dotprod", "multiply_many_rows", "sdot", False),
    "prefill, i8mm": ("int_i8mm", "multiply_many_rows", "smmla", False),
    "decode, neon, 4 bits": ("int_neon", "multiply_blocks", "smlal", True),
    "decode, dotprod, 4 bits": ("int_dotprod", "multiply_blocks", "sdot", True),
    "decode, dotprod, 8 bits": ("int_dotprod", "multiply_blocks", "sdot", False),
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
    return [line for line in loop if line.split()[0].removesuffix("2") == mnemonic]


def cycles(mca: str, core: str, loop: list[str]) -> int:
    command = [mca, "-mtriple=aarch64", f"-mcpu={core}", "-mattr=+i8mm", "-iterations=300"]
    report = subprocess.run(command, input="\n".join(loop), check=True, capture_output=True, text=True).stdout
    return int(re.findall(r"Total Cycles: *(\d+)", report)[0])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build/aarch64"))
    parser.add_argument("--mca", help="llvm-mca, 19 or later; without it, only spills are counted")
    args = parser.parse_args()
    cores = CORES if args.mca else {}
    titles = ["loop", "instructions", "multiplies", "spills", *cores]
    print(f"| {' | '.join(titles)} |\n|{' --- |' * len(titles)}")
    all_spills = 0
    for title, (kernels, function, multiply, nibbles) in LOOPS.items():
        loops = innermost_loops(sorted(args.build.glob(f"**/hexcast_{kernels}.dir/**/*.o")), function)
        wanted = [loop for loop in loops if bool(only(loop, "and")) == nibbles]
        loop = max(wanted, key=lambda each: len(only(each, multiply)))
        multiplies, spills = only(loop, multiply), sum("[sp" in line for line in loop)
        shares = [f"{cycles(args.mca, core, multiplies) / cycles(args.mca, core, loop):.0%}" for core in cores.values()]
        print(f"| {' | '.join(map(str, [title, len(loop), len(multiplies), spills, *shares]))} |")
        all_spills += spills
    return 1 if all_spills else 0


if __name__ == "__main__":
    sys.exit(main())

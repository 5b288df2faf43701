"""Writes docs/onnx-ops.md from the suite's outcomes."""

import re
import textwrap
from collections import Counter, defaultdict
from pathlib import Path

import onnx

PAGE = """# Supported ONNX operators

`make onnx-conformance` writes this page. It takes the node tests of ONNX {version}, and compiles and runs each on the
CPU. To check one model instead, run `hexcast inspect model.onnx`. [onnx.md](onnx.md) covers the files themselves.

| Tests | One operator | Written out in simpler ones | All |
|---|---|---|---|
{table}

So {share:.1%} of the tests on hexcast's dtypes pass. The other dtypes are strings, uint32, uint64, and floats and
integers of 8 bits or fewer other than int8 and uint8.

An input that gives sizes, axes or a mode is made a constant, as exporters write it. Every other tensor is an input of
the program, and a sequence is fed as its items. Shapes, dtypes, integers, NaN and infinities must be as the test says.
A float has the test's own tolerance, which is usually 1e-3 of itself. Near zero it may also be off by 1e-6 of its
tensor's largest element, or of 1 if that is less. For float16 and bfloat16 both figures are two steps of the dtype,
since hexcast computes them in float32 and the tests round every step. Of random numbers, only the shape and dtype are
checked.

These tests cover few combinations of attributes. So `make test` also compares hexcast with ONNX Runtime on seeded
random models: 20 for each family of operators, or as many as `HEXCAST_ONNX_DRAWS` says.

## Where hexcast differs from ONNX Runtime

- Sizes, axes, scales and `iou_threshold` must be known when compiling. They may be computed from the inputs' shapes.
  The sizes of `Reshape`, `Expand`, `ConstantOfShape`, `Range`, `Slice`, `Tile` and `TopK` may also come from a [length
  that depends on the data](detection.md#results-of-bounded-length).
- A `Slice` of fixed length at a position that is an input, as in a cache, fails the run if it reaches past its axis, or
  if its start is negative and its end is not.
- `ArgMax` and `ArgMin` fail the run if nothing was selected. `Sign` of NaN is 0.
- `NonZero` of a scalar has the shape [0, count], as the specification says.
- If a bound of `Clip` is omitted, an infinity on that side stays infinite, as it does in PyTorch.
- The `Div`, `Atan` and two `Where` nodes that exporters write for `atan2` give 0 at the origin, as PyTorch does.
- A linear or cubic `Resize` of integers rounds to the nearest, as the specification says.
- `LinearAttention` and the recurrent layers are unrolled, and `GroupedMatMul` computes every expert for every row.
- `GroupQueryAttention` grows its cache only if `total_sequence_length` is known when compiling. Otherwise the cache
  must have room, or the run fails.

## ONNX Runtime's own operators

These are in the domain `com.microsoft`. ONNX has no tests for them, so the comparison with ONNX Runtime checks them.
[prequantized.md](prequantized.md) has the quantized ones.

{fused}

## Operators whose tests all pass

{passing}

## Operators with refused tests

| Operator | Pass | Refused | Reason |
|---|---|---|---|
{refused}
"""

ROWS = {
    "Pass": lambda o: o.has_our_dtypes and o.verdict == "passes",
    "Refused by name": lambda o: o.has_our_dtypes and o.verdict == "refused",
    "A wrong result, a crash or an unclear refusal": lambda o: o.verdict == "wrong",
    "On other dtypes": lambda o: not o.has_our_dtypes and o.verdict != "wrong",
}


def listed(names):
    return textwrap.fill(", ".join(f"`{name}`" for name in sorted(names)), 120)


def fused_ops():
    folder = Path(__file__).parents[3] / "src/import/onnx/ops"
    sources = (path.read_text() for path in folder.glob("*.c") if not path.name.startswith("quantized"))
    return {name for source in sources for name in re.findall(r"com\.microsoft\.(\w+)", source)}


def reason(outcome):
    """The cause in a refusal, without the names of its op and node."""
    lines = outcome.message.splitlines()
    cause = lines[len(lines) > 1].partition(": ")[2].partition(". ")[0]
    return cause[:1].upper() + cause[1:] if not cause.startswith(("hexcast", "uint")) else cause


def page(outcomes):
    table = []
    for title, belongs in ROWS.items():
        counts = Counter(outcome.is_expanded for outcome in outcomes if belongs(outcome))
        table.append(f"| {title} | {counts[False]:,} | {counts[True]:,} | {counts.total():,} |")
    ours = [outcome for outcome in outcomes if outcome.has_our_dtypes]
    by_op = defaultdict(list)
    for outcome in ours:
        by_op[outcome.op].append(outcome)
    failures = {op: [o for o in own if o.verdict != "passes"] for op, own in sorted(by_op.items())}
    refused = [
        f"| `{op}` | {len(by_op[op]) - len(own)} | {len(own)} | {'. '.join(sorted(set(map(reason, own))))} |"
        for op, own in failures.items()
        if own
    ]
    return PAGE.format(
        version=onnx.__version__,
        table="\n".join(table),
        share=sum(outcome.verdict == "passes" for outcome in ours) / len(ours),
        fused=listed(fused_ops()),
        passing=listed(op for op, own in failures.items() if not own),
        refused="\n".join(refused),
    )

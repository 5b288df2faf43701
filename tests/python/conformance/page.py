"""Writes the supported-ops page from the verdicts of a full run."""

import collections
import textwrap

from conformance.checking import ABSOLUTE_TOLERANCE, PASSED, REFUSED, RELATIVE_TOLERANCE, WRONG, Verdict

Results = dict[str, list[Verdict]]
PARTLY, UNEXPORTED = "partly", "unexported"

# Core ATen ops outside hexcast's scope, by what their names hold.
OUT_OF_SCOPE = {
    "_backward": "a backward op",
    "rand": "random, which has [tests of its own](importing.md#random-numbers)",
    "sym_": "a query of the shape, which a static export answers while tracing",
}

PAGE = """\
# Supported ops

`make conformance` writes this page. It takes OpInfo, the database of sample calls that PyTorch {version} tests its own
ops with, and exports, compiles and runs every float32, int64 and bool sample on the CPU. Each tensor is an input of the
program, so none is folded away. To check one model instead, run `hexcast inspect model.pt2`.

| Entries | Default export | After `run_decompositions()` |
|---|---|---|
{counts}

The default export takes all {samples:,} samples that torch.export accepts. The decomposed one takes up to {at_most} of
each entry. Shapes, dtypes, integers, NaN and infinities must equal eager PyTorch's. A finite float may be off by
{relative:.0e} of itself, plus {absolute:.0e} of the median size of its tensor's elements, or of 1 if that is more. The
contents of `empty` tensors and random numbers are not compared. Where PyTorch leaves the choice among equal elements
open, an index may point to any of them.

Core ATen has {core_count} overloads. Samples that pass hold {core_passed} of them. The rest:

{core_rest}

## Where hexcast differs from PyTorch

- float16 and bfloat16 ops compute in float32.
- A singular matrix has an inverse of infinities or NaN, where PyTorch raises. An index out of range fails the run, as
  does an integer division by zero.
- `signbit` and `copysign` take every NaN as positive.
- Inverses, determinants and `linalg.solve` take matrices of up to 64 rows.
- A mixture of experts computes every expert for every token, since shapes are fixed.

## Entries that pass

{passed}

In-place, `out=` and `_copy` forms follow from these. Further samples cover what OpInfo lacks: LSTM, GRU and RNN layers
and cells, `fold`, `affine_grid`, antialiased bicubic resizing, fake quantization, and the grouped product of a mixture
of experts. torchvision's `deform_conv2d`, `roi_align`, `nms` and `batched_nms` are tested where torchvision is
installed.

## Entries that pass in part

The other samples are refused when compiling.

| Entry | Samples that pass | The commonest refusal |
|---|---|---|
{partly}

## Entries that are refused

The message names the op, the node and its source line.

{refused}

## Entries with no sample to check

torch.export rejects their samples, or they give no tensor, or they take none of the three dtypes on a CPU.

{unexported}
"""


def standing(verdicts: list[Verdict]) -> str:
    outcomes = {verdict.outcome for verdict in verdicts}
    if WRONG in outcomes:
        return WRONG
    if len(outcomes) == 2:
        return PARTLY
    return outcomes.pop() if outcomes else UNEXPORTED


def count_standings(results: Results) -> collections.Counter:
    return collections.Counter(map(standing, results.values()))


def untested_core_ops(core_ops: list[str], suites: dict[str, Results]) -> dict[str, str | None]:
    """The Core ATen ops in no sample that passed, each with the reason if it is out of scope."""
    verdicts = (verdict for results in suites.values() for verdicts in results.values() for verdict in verdicts)
    passed = {op for verdict in verdicts if verdict.outcome == PASSED for op in verdict.ops}
    return {
        op: next((reason for part, reason in OUT_OF_SCOPE.items() if part in op), None)
        for op in core_ops
        if op not in passed
    }


def listing(names) -> str:
    return textwrap.fill(", ".join(f"`{name}`" for name in sorted(names, key=str.lower)), 120, break_on_hyphens=False)


def partial_row(name: str, verdicts: list[Verdict]) -> str:
    reasons = collections.Counter(verdict.detail for verdict in verdicts if verdict.outcome == REFUSED)
    commonest = reasons.most_common(1)[0][0].splitlines()[0].split(". ")[0].replace("|", "\\|")
    return f"| `{name}` | {len(verdicts) - reasons.total()} of {len(verdicts)} | {commonest} |"


def render(suites: dict[str, Results], version: str, core_ops: list[str], at_most: int) -> str:
    default = suites["default"]
    counts = [count_standings(suites[name]) for name in ("default", "decomposed")]
    titles = {
        PASSED: "Every sample passes",
        PARTLY: "Some pass, and the rest are refused",
        REFUSED: "Every sample is refused",
        WRONG: "A wrong result or a crash",
        UNEXPORTED: "No sample to check",
    }
    names = {kind: [name for name in sorted(default) if standing(default[name]) == kind] for kind in titles}
    untested = untested_core_ops(core_ops, suites)
    by_reason = collections.defaultdict(list)
    for op, reason in untested.items():
        by_reason[reason or "not covered"].append(f"`{op.removeprefix('aten.').removesuffix('.default')}`")
    return PAGE.format(
        version=version,
        counts="\n".join(f"| {title} | {counts[0][kind]} | {counts[1][kind]} |" for kind, title in titles.items()),
        samples=sum(map(len, default.values())),
        at_most=at_most,
        relative=RELATIVE_TOLERANCE,
        absolute=ABSOLUTE_TOLERANCE,
        core_count=len(core_ops),
        core_passed=len(core_ops) - len(untested),
        core_rest="\n".join(
            textwrap.fill(f"- {reason[0].upper()}{reason[1:]}: {', '.join(ops)}", 120, subsequent_indent="  ")
            for reason, ops in sorted(by_reason.items())
        ),
        passed=listing(names[PASSED]),
        partly="\n".join(partial_row(name, default[name]) for name in names[PARTLY]),
        refused=listing(names[REFUSED]),
        unexported=listing(names[UNEXPORTED]),
    )

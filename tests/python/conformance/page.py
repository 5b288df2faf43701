"""Writes the supported-ops page from the verdicts of a full run."""

import collections
import re
import textwrap

from conformance.checking import ABSOLUTE_TOLERANCE, PASSED, REFUSED, RELATIVE_TOLERANCE, WRONG, Verdict

Results = dict[str, list[Verdict]]
PARTLY, UNEXPORTED = "partly", "unexported"

# Core ATen ops outside hexcast's scope, by what their names hold.
OUT_OF_SCOPE = {
    "_backward": "Backward ops, which a model does not call",
    "rand": "[Random ops](importing.md#random-numbers), which have tests of their own",
    "sym_": "Queries of a shape, which a static export answers while tracing",
}

PAGE = """\
# Supported ops

This page lists the PyTorch ops that hexcast supports. To check one model, run `hexcast inspect model.pt2`.

`make conformance` writes the page from OpInfo, the sample calls with which PyTorch {version} tests its own ops. An
*entry* is an op, or one variant of it. Its float32, int64 and bool samples are exported, compiled and run on the CPU,
with every tensor as an input.

| Entries | Default export ({samples:,} samples) | After `run_decompositions()` (up to {at_most} samples each) |
|---|---|---|
{counts}

A sample passes if its shapes, dtypes, integers, NaN and infinities equal eager PyTorch's. A finite float may differ by
{relative:.0e} of its value, plus {absolute:.0e} of its tensor's median magnitude (at least {absolute:.0e}).
The values of `empty` tensors and random numbers are not compared. An index may name any of several equal elements,
unless PyTorch promises which. A sample is left out if `torch.export` rejects it, or if its export fails an assertion in
PyTorch too.

The passing samples cover {core_passed} of the {core_count} overloads in Core ATen. These are the rest:

{core_rest}

## Where hexcast differs from PyTorch

- float16 and bfloat16 ops compute in float32.
- The inverse of a singular matrix holds infinities or NaN, where PyTorch raises an error.
- `signbit` and `copysign` treat every NaN as positive.
- Inverses, determinants and `linalg.solve` take matrices of up to 64 rows.
- A mixture of experts computes every expert for every token, because shapes are fixed.

As in PyTorch, an index out of range or an integer division by zero fails the run.

## Entries that pass

{passed}

Their in-place, `out=` and `_copy` forms work too. So do these ops, which hexcast tests with its own samples: LSTM, GRU
and RNN layers and cells, `fold`, `affine_grid`, antialiased bicubic resizing, fake quantization, the grouped product of
a mixture of experts, and torchvision's `deform_conv2d`, `roi_align`, `nms` and `batched_nms`.

## Entries that pass in part

The compile refuses their other samples.

| Entry | Samples that pass | Most common reason for refusal |
|---|---|---|
{partly}

## Entries that are refused

The compile fails with a message that names the op, its node and its source line.

{refused}

## Entries with no sample to check

Either `torch.export` rejects their samples, or they return no tensor, or they take none of the three dtypes on a CPU.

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
    message = reasons.most_common(1)[0][0].splitlines()[0]
    # A message is "`op`: reason", and may go on with a schema or with advice.
    commonest = re.split(r": |\. ", re.sub(r"^`.*?`: ", "", message))[0].replace("|", "\\|")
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
        by_reason[reason or "Not covered"].append(f"`{op.removeprefix('aten.').removesuffix('.default')}`")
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
            textwrap.fill(f"- {reason}: {', '.join(ops)}", 120, subsequent_indent="  ")
            for reason, ops in sorted(by_reason.items())
        ),
        passed=listing(names[PASSED]),
        partly="\n".join(partial_row(name, default[name]) for name in names[PARTLY]),
        refused=listing(names[REFUSED]),
        unexported=listing(names[UNEXPORTED]),
    )

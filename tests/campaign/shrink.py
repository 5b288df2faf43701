"""Cuts a graph that fails down to a few lines that still do."""

from collections.abc import Iterator, Sequence

from graphs import Graph, Line, Network
from torch import Tensor
from torch import bool as boolean
from trials import FAULTS, Outcome, try_graphs
from vocabulary import listed

CANDIDATES_IN_A_BATCH = 6


def needed_for(lines: Sequence[Line], outputs: Sequence[str]) -> Graph:
    kept: list[Line] = []
    for line in reversed(lines):
        if line.name in outputs or any(later.reads(line.name) for later in kept):
            kept.insert(0, line)
    unread = Graph(tuple(kept)).outputs
    return Graph(tuple(kept), tuple(name for name in outputs if name not in unread))


def input_like(x: Tensor) -> str:
    sizes = "".join(f"{size}, " for size in x.shape)
    if x.dtype == boolean:
        return f"mask({listed(x.shape)})"
    if not x.is_floating_point():
        return f"integers({sizes}low={int(x.min())}, high={int(x.max()) + 1})"
    return f"normal({sizes}mean={x.mean():.2g}, std={x.std() if x.numel() > 1 else 1:.2g})"


def smaller_graphs(graph: Graph) -> Iterator[Graph]:
    """The graph up to one step, without one output, or with one step turned into an input or skipped."""
    values = Network(graph).values([line.draw(1)[0] for line in graph.inputs])
    for step in graph.steps:
        yield needed_for(graph.lines, [step.name])
        if step.name in graph.outputs:
            yield needed_for(graph.lines, [name for name in graph.outputs if name != step.name])
            continue
        x = values[step.name]
        alike = [name for name, y in values.items() if step.reads(name) and (y.shape, y.dtype) == (x.shape, x.dtype)]
        for expression in (input_like(x), *alike[:1]):
            lines = [Line(step.name, expression) if line == step else line for line in graph.lines]
            yield needed_for(lines, graph.outputs)


def size(graph: Graph) -> tuple[int, int]:
    return sum(not step.expression.isidentifier() for step in graph.steps), len(graph.outputs)


def shrink(graph: Graph, outcome: Outcome, precision: str, flags: list[str]) -> tuple[Graph, Outcome]:
    candidates = [other for other in dict.fromkeys(smaller_graphs(graph)) if (1, 1) <= size(other) < size(graph)]
    candidates.sort(key=size)
    for start in range(0, len(candidates), CANDIDATES_IN_A_BATCH):
        batch = candidates[start : start + CANDIDATES_IN_A_BATCH]
        for smaller, result in zip(batch, try_graphs(batch, [precision], flags)[precision], strict=True):
            if result.verdict in FAULTS:
                return shrink(smaller, result, precision, flags)
    return graph, outcome

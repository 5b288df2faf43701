"""A slice of the differential campaign, and the judge and the shrinker that it relies on."""

import pytest
import shrink
import torch
from graphs import Graph, Network
from judge import find_fault
from pairs import PAIR_COUNT, STEPS, pair_graph
from trials import PRECISIONS, Outcome, try_graphs
from vocabulary import random_graph

from harness import needs_emulator


@needs_emulator
@pytest.mark.parametrize(("seeds", "verify"), [(range(50), False), (range(50, 60), True)], ids=["unchecked", "checked"])
def test_random_graphs_are_right(seeds, verify):
    graphs = [random_graph(seed) for seed in seeds]
    for precision, outcomes in try_graphs(graphs, PRECISIONS, [] if verify else ["--no-verify"]).items():
        allowed = ("right", "lossy", "exit 3") if precision == "w8a8" else ("right",)
        for graph, outcome in zip(graphs, outcomes, strict=True):
            assert outcome.verdict in allowed, f"{precision}: {outcome}\n{graph}"


def test_every_step_of_the_pairs_keeps_its_shape():
    for seed in range(0, PAIR_COUNT, len(STEPS) + 1):
        graph = pair_graph(seed)
        inputs = [line.draw(1)[0] for line in graph.inputs]
        assert [y.shape for y in Network(graph)(*inputs)] == [inputs[0].shape], graph


def test_a_printed_graph_is_the_same_graph():
    for seed in range(20):
        assert Graph.parse(str(random_graph(seed))) == random_graph(seed)


def judged(text, precision, change):
    graph = Graph.parse(text)
    network, inputs = Network(graph), [line.draw(1)[0] for line in graph.inputs]
    return find_fault(network, [inputs], precision, [change(network, inputs)])


@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_judge_sees_one_wrong_column_but_not_rounding(precision):
    text = "x = normal(64, 255); y = F.pad(x * 2, (0, 1), value=1)"
    step = 16 / 255 if precision == "w8a8" else 2**-10
    assert not judged(text, precision, lambda net, x: (net(*x)[0] / step).round() * step)
    assert judged(text, precision, lambda net, x: net(*x)[0].index_fill(1, torch.tensor(255), 0))


def test_the_judge_allows_a_near_tie_but_no_other_wrong_index():
    text = "x = normal(2000, 8); a = x.sin(); y = a.argmax(1)"

    def rounded(network, inputs):
        winners = inputs[0].sin().half().argmax(1)
        assert not torch.equal(winners, network(*inputs)[0])
        return winners

    def runner_up_in_one_row(network, inputs):
        best, indices = inputs[0].sin().topk(2)
        row = (best[:, 0] - best[:, 1]).argmax()
        return network(*inputs)[0].index_fill(0, row, indices[row, 1])

    assert not judged(text, "fp16", rounded)
    assert judged(text, "fp16", runner_up_in_one_row)


def test_shrinking_leaves_the_step_at_fault(monkeypatch):
    def fail_on_tanh(graphs, precisions, verify):
        return {precisions[0]: [Outcome("wrong" if "tanh" in str(graph) else "right") for graph in graphs]}

    monkeypatch.setattr(shrink, "try_graphs", fail_on_tanh)
    graph = Graph.parse("x = normal(4, 6); a = nn.Linear(6, 3)(x); b = a.tanh(); c = b.sum(0); d = x.relu()")
    smallest, _ = shrink.shrink(graph, Outcome("wrong"), "fp16", ["--no-verify"])
    assert [step.expression for step in smallest.steps] == ["a.tanh()"]

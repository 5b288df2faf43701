"""Views, in-place ops and state, against PyTorch."""

import random

import pytest
import safetensors.torch
import torch
from pitfalls import Model

from harness import hexcast_error, hexcast_json, run_program, sqnr_db

both_forms = pytest.mark.parametrize("decompose", [False, True], ids=["default", "decomposed"])


class RandomProgram:
    """Random steps over a pool of tensors that alias each other. The same seed makes the same choices on each run."""

    def __init__(self, seed, inputs):
        self.random = random.Random(seed)
        # Each tensor, and whether it may be written: PyTorch forbids that where elements repeat.
        self.pool = [(x, True) for x in inputs]

    def view(self, x):
        """A view of x or a copy, as PyTorch decides, and whether its elements are still distinct."""
        pick = self.random.randint
        if x.dim() == 0:
            return x.unsqueeze(0), True
        axis, other = pick(0, x.dim() - 1), pick(-x.dim(), -1)
        size = x.shape[axis]
        start, window, step = pick(0, size - 1), pick(1, size), pick(1, 3)
        views = [
            lambda: x.transpose(axis, other),
            lambda: x.movedim(axis, other),
            lambda: x.select(axis, start - size),
            lambda: x[(slice(None),) * axis + (slice(start, start + window, step),)],
            lambda: x.chunk(2, axis)[-1],
            lambda: x.unbind(axis)[start],
            lambda: x.flatten(axis),
            lambda: x.reshape(-1, size),
            lambda: x.contiguous(),
            lambda: x.squeeze(),
            lambda: x.detach(),
            lambda: x.diagonal(0, axis, other) if axis != other + x.dim() else x.float(),
        ]
        choice = pick(0, len(views) + 1)
        if choice < len(views) or x.dim() > 4:
            return views[choice % len(views)](), True
        if choice == len(views):
            return x.unfold(axis, window, step), step >= window
        return x.expand(2, *x.shape), False

    def operand_for(self, x):
        """A fresh tensor, from another in the pool, that broadcasts to x."""
        source = self.random.choice(self.pool)[0]
        shape = [size if self.random.random() < 0.6 else 1 for size in x.shape[self.random.randint(0, x.dim()) :]]
        count = torch.Size(shape).numel()
        return source.flatten().repeat(-(-count // source.numel()))[:count].view(shape).sin()

    def write(self, x):
        operand = self.operand_for(x)
        writes = [
            lambda: x.add_(operand, alpha=2),
            lambda: x.mul_(operand),
            lambda: x.copy_(operand),
            lambda: x.fill_(0.25),
            lambda: x.neg_(),
            lambda: x.clamp_(min=-0.5),
            lambda: x.index_put_((torch.tensor([-1]),), operand.mean(), accumulate=True) if x.dim() else x.zero_(),
        ]
        return self.random.choice(writes)()

    def compute(self, x):
        axis = self.random.randint(-max(x.dim(), 1), -1)
        results = [lambda: x.sum(axis), lambda: x.amax(axis, keepdim=True), lambda: x - self.operand_for(x), x.clone]
        return self.random.choice(results)()

    def run(self, steps):
        for _ in range(steps):
            x, writable = self.random.choice(self.pool[-4:] if self.random.random() < 0.7 else self.pool)
            kind = self.random.random()
            if kind < 0.5:
                view, distinct = self.view(x)
                self.pool.append((view, writable and distinct))
            elif kind < 0.85 and writable:
                self.write(x)
            else:
                self.pool.append((self.compute(x), True))
        return [x.clone() for x, _ in self.pool]


def check_calls(export, make_model, calls, **options):
    """Runs several calls in one session, so that state carries over, and compares outputs and updated inputs."""
    case = export(make_model(), [x.clone() for x in calls[0]], **options)
    case.compile()
    names = list(safetensors.torch.load_file(case.inputs))
    safetensors.torch.save_file(dict(zip(names, map(torch.stack, zip(*calls, strict=True)), strict=True)), case.inputs)
    actual = run_program(case.program, case.inputs)
    model = make_model()
    with torch.no_grad():
        results = [[y.clone() for y in model(*[x.clone() for x in call])] for call in calls]
    for index, series in enumerate(zip(*results, strict=True)):
        expected = torch.stack(series).numpy()
        torch.testing.assert_close(actual[f"output_{index}"].reshape(expected.shape), expected, rtol=1e-4, atol=1e-4)
    return case


def check_random_program(export, seed):
    def make_model():
        def body(m, x):
            return RandomProgram(seed, [m.memory, x * 2, x]).run(30)

        return Model(body, memory=torch.linspace(-1, 1, 24).view(4, 6).t())

    check_calls(export, make_model, [[torch.randn(2, 3, 4)] for _ in range(2)])


@pytest.mark.parametrize("seed", range(20))
def test_random_program(export, seed):
    check_random_program(export, seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20, 500))
def test_more_random_programs(export, seed):
    check_random_program(export, seed)


@both_forms
def test_state_persists_and_is_named_after_its_buffer(export, decompose):
    def body(m, x):
        before = m.total * m.gain
        m.total[1:].add_(x)
        m.calls += 1
        return before, m.total * m.calls

    def make_model():
        return Model(body, total=torch.ones(4), calls=torch.tensor(5), gain=torch.tensor(2.0))

    case = check_calls(export, make_model, [[torch.randn(3)] for _ in range(3)], decompose=decompose)
    state = case.folder / "state.safetensors"
    run_program(case.program, case.inputs, "--state-out", state)
    saved = safetensors.torch.load_file(state)
    assert saved.keys() == {"total", "calls"}
    assert saved["calls"] == 8


def test_buffers_that_overlap_see_each_others_writes(export):
    def body(m, x):
        m.row.add_(x)
        m.same.mul_(0.5)
        return m.whole + 0, m.column + 0, m.row + 0

    def make_model():
        whole = torch.arange(12.0).view(3, 4)
        return Model(body, row=whole[1], whole=whole, same=whole.view(3, 4), column=whole[:, 2])

    check_calls(export, make_model, [[torch.randn(4)] for _ in range(3)])


def test_written_buffers_that_overlap_in_part_are_refused(export):
    whole = torch.zeros(4)
    case = export(Model(lambda m, x: m.left.add_(x) + m.right, left=whole[:3], right=whole[1:]), (torch.ones(3),))
    assert "share memory" in hexcast_error("compile", case.model, "-o", case.program)["message"]


def test_position_from_the_data_indexes_a_cache(export):
    def body(m, position, x):
        start = position.item()
        torch._check(start >= 0)
        torch._check(start + 2 <= 8)
        m.cache.narrow(0, start, 2).copy_(x)
        m.cache[start].mul_(2)
        return (m.cache.narrow(0, start, 2) + start, m.cache + 0)

    calls = [[torch.tensor(start), torch.randn(2, 3)] for start in (1, 6, 2)]
    check_calls(export, lambda: Model(body, cache=torch.ones(8, 3)), calls)


@both_forms
def test_norms_in_training_update_their_statistics_with_a_warning(export, decompose):
    def make_model():
        batch, instance = torch.nn.BatchNorm1d(3), torch.nn.InstanceNorm1d(3, track_running_stats=True)
        return Model(
            lambda m, x: (m.batch(x), m.instance(x), m.batch.running_var + 0, m.instance.running_var + 0),
            batch=batch,
            instance=instance,
        )

    case = check_calls(export, make_model, [[torch.randn(2, 3, 5)] for _ in range(3)], decompose=decompose)
    assert any("model.eval()" in warning for warning in case.compile()["warnings"])


@both_forms
def test_written_input_comes_back_under_its_name(export, decompose):
    class Accumulate(torch.nn.Module):
        def forward(self, total, x):
            total[:, ::2] += x
            return total.sum()

    total = torch.randn(2, 4)
    case = export(Accumulate(), (total, torch.randn(2, 2)), decompose=decompose)
    case.check()
    assert sqnr_db(total.numpy(), case.run("--updated-inputs")["total"]) > 120


def test_in_place_forms(export):
    def body(x, flags):
        y, out, bits = x + 1, torch.empty(3, 4), flags.clone()
        y.t_().unsqueeze_(0)
        torch.mul(x, 3, out=out)
        bits |= x > 0
        whole = torch.zeros(3, 4, dtype=torch.int64)
        whole[1] = x[0] * 10
        out[bits] = -1.0
        out[:, torch.tensor([True, False, True, False])] = x[:, :2]
        x.clone().as_strided((2, 2), (1, 5), 1).zero_()
        shared = x * 2
        shared.expand(5, 3, 4)[2, 1].add_(1)
        shared.as_strided((2, 2), (1, 5), 1).neg_()
        return y, out, bits, whole, shared.fill_diagonal_(7)

    export(body, (torch.randn(3, 4), torch.rand(3, 4) > 0.7)).check()


def test_write_to_a_slice_needs_no_scatter(export):
    def body(x):
        y = x.clone()
        y.transpose(0, 2)[1:3, 0].mul_(2)
        return y

    case = export(body, (torch.randn(2, 3, 4),))
    case.check()
    text = str(hexcast_json("inspect", case.model, "--graph"))
    assert "concat" in text
    assert "scatter" not in text

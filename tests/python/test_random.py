"""Random numbers: their distributions, the session's seed, and what the compiler does around them."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import distributions, nn, tensor

import hexcast as package
from harness import NPU, hexcast, hexcast_error, hexcast_json, load_tensors, needs_emulator, sqnr_db

N = 20000
WEIGHTS = tensor([0.0, 1, 4, 0, 2, 3, 0])

# Each takes N ones.
DRAWS = {
    "rand": lambda x: torch.rand(N),
    "rand_like": torch.rand_like,
    "rand_double": lambda x: torch.rand(N, dtype=torch.float64),
    "rand_bfloat16": lambda x: torch.rand(N, dtype=torch.bfloat16).float(),
    "uniform_": lambda x: x.clone().uniform_(-2, 5),
    "randn": lambda x: torch.randn(N),
    "randn_like": torch.randn_like,
    "two_draws": lambda x: torch.randn_like(x) - torch.randn_like(x),
    "neighbours": lambda x: torch.rand(N, 2).prod(1),
    "normal_": lambda x: x.clone().normal_(3, 0.5),
    "normal_of_tensors": lambda x: torch.normal(x * 2, x * 3),
    "normal_of_mean": lambda x: torch.normal(x, 2.0),
    "normal_of_deviation": lambda x: torch.normal(-1.0, x / 2),
    "normal_of_size": lambda x: torch.normal(1.0, 2.0, (N,)),
    "log_normal_": lambda x: x.clone().log_normal_(),
    "exponential_": lambda x: x.clone().exponential_(3),
    "cauchy_": lambda x: x.clone().cauchy_(1, 2),
    "geometric_": lambda x: x.clone().geometric_(0.3),
    "bernoulli": lambda x: torch.bernoulli(x * 0.2),
    "bernoulli_of_number": lambda x: torch.bernoulli(x, 0.7),
    "bernoulli_": lambda x: x.clone().bernoulli_(),
    "bernoulli_of_tensor_": lambda x: x.clone().bernoulli_(x * 0.9),
    "randint": lambda x: torch.randint(7, (N,)),
    "randint_from": lambda x: torch.randint(-3, 5, (N,), dtype=torch.int32),
    "randint_large": lambda x: torch.randint(-(10**15), 10**15, (N,)),
    "randint_like": lambda x: torch.randint_like(x, 2, 5),
    "random_": lambda x: x.to(torch.uint8).random_(),
    "random_to_": lambda x: x.long().random_(10),
    "randperm": lambda x: torch.randperm(N).diff(),
    "multinomial": lambda x: torch.multinomial(x[:, None] * WEIGHTS, 1),
    "multinomial_second": lambda x: torch.multinomial(x[:, None] * WEIGHTS, 3)[:, 1],
    "multinomial_replacing": lambda x: torch.multinomial(x[0] * WEIGHTS, N, replacement=True),
    "gumbel_softmax": lambda x: F.gumbel_softmax(x[:, None] * WEIGHTS, tau=2)[:, 2],
    "gumbel_softmax_hard": lambda x: F.gumbel_softmax(x[:, None] * WEIGHTS, hard=True).argmax(1),
    "gamma": lambda x: distributions.Gamma(x * 2.5, 2.0, validate_args=False).sample(),
    "gamma_small": lambda x: distributions.Gamma(x * 0.2, 1.0, validate_args=False).sample(),
    "beta": lambda x: distributions.Beta(x * 0.5, x * 3, validate_args=False).sample(),
    "dropout": lambda x: F.dropout(x, 0.75),
    "dropout1d": lambda x: F.dropout1d(x.view(100, -1, 1).expand(-1, -1, 2), 0.5).sum(2),
    "alpha_dropout": lambda x: F.alpha_dropout(x.cumsum(0) / N, 0.3, training=True).round(decimals=3),
    "feature_alpha_dropout": lambda x: (
        F.feature_alpha_dropout(x.view(100, -1, 1).expand(-1, -1, 2), 0.3, training=True).sum(2).round(decimals=3)
    ),
    "rrelu": lambda x: F.rrelu(-x, training=True),
    "through_a_view": lambda x: (y := torch.zeros(N, 2), y[:, 1].normal_(), y.sum(1))[-1],
}


def distance(first, second):
    """Kolmogorov and Smirnov's statistic: the largest gap between two samples' cumulative distributions."""
    first, second = np.sort(first, axis=None), np.sort(second, axis=None)
    points = np.concatenate([first, second])
    return np.abs(
        first.searchsorted(points, "right") / first.size - second.searchsorted(points, "right") / second.size
    ).max()


@pytest.mark.parametrize("decompose", [False, True], ids=["exported", "decomposed"])
def test_each_distribution_is_pytorchs(export, decompose):
    case = export(lambda x: [draw(x) for draw in DRAWS.values()], torch.ones(N), decompose=decompose)
    case.compile()
    ours, theirs = case.run(), case.expected
    for i, name in enumerate(DRAWS):
        got, expected = ours[f"output_{i}"], theirs[f"output_{i}"]
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype), name
        # Two samples of one distribution are further apart less than once in 10^5.
        assert distance(got, expected) < 0.025, name


def test_what_cannot_be_drawn_never_is(export):
    def draw(weights, chances):
        picks = [torch.multinomial(weights, 4), torch.multinomial(weights, 50, replacement=True)]
        return *picks, torch.randperm(1000), torch.bernoulli(chances), torch.rand(N, dtype=torch.float16)

    chances = (torch.arange(N) % 2).float()
    case = export(draw, (WEIGHTS.repeat(500, 1), chances))
    case.compile()
    without, replacing, order, hits, halves = (case.run()[f"output_{i}"] for i in range(5))
    assert (np.sort(without) == [1, 2, 4, 5]).all()
    assert set(replacing.flat) == {1, 2, 4, 5}
    assert (np.sort(order) == np.arange(1000)).all()
    assert (hits == chances.numpy()).all()
    assert halves.max() < 1

    save_file({"x_0": torch.zeros(500, 7), "x_1": chances}, case.inputs)
    assert "a row of zeros" in case.run_failure()


def test_the_session_owns_the_seed(export):
    case = export(lambda x: x + torch.randn_like(x), torch.zeros(300, 301))
    assert not case.compile().get("state")
    x, program = np.zeros((300, 301), np.float32), package.load(case.program, threads=1)
    first, second = program(x), program(x)
    assert abs(np.corrcoef(first.flat, second.flat)[0, 1]) < 0.02
    assert program.state_dict() == {}
    program.reset_state()
    assert np.array_equal(program(x), first)
    assert np.array_equal(package.load(case.program, threads=3)(x), first)

    program.set_seed(7)
    seeded = program(x)
    assert abs(np.corrcoef(first.flat, seeded.flat)[0, 1]) < 0.02
    assert np.array_equal(case.run("--seed", 7)["output_0"], seeded)
    program.reset_state()
    assert np.array_equal(program(x), seeded)
    with pytest.raises(package.Error, match="seed"):
        program.set_seed(-1)


def test_each_clone_draws_its_own_numbers_which_the_seed_repeats(export):
    case = export(lambda x: x + torch.randn_like(x), torch.zeros(100, 101))
    case.compile()
    x, program = np.zeros((100, 101), np.float32), package.load(case.program)

    def draws():
        first, second = program.clone(), program.clone()
        return np.stack([each(x).ravel() for each in (program, first, second, first.clone())])

    drawn = draws()
    assert abs(np.corrcoef(drawn) - np.eye(4)).max() < 0.05
    program.set_seed(0)
    assert np.array_equal(draws(), drawn)


def test_a_seed_gives_the_numbers_that_it_always_has(export):
    case = export(lambda x: torch.randint_like(x, 1 << 24), torch.zeros(3, dtype=torch.int64))
    case.compile()
    assert case.run("--seed", 1)["output_0"].tolist() == [1640826, 1432438, 9973567]


def test_every_batch_and_every_file_gets_its_own_noise(export):
    case = export(lambda x: x + torch.rand_like(x), torch.zeros(4, 8))
    case.compile()
    data, out = case.folder / "data", case.folder / "out.safetensors"
    data.mkdir()
    for name in "ab":
        np.save(data / f"{name}.npy", np.zeros((5, 8), np.float32))
    hexcast("run", case.program, "--input", data, "-o", out)
    rows = load_tensors(out)["output_0"]
    assert rows.shape == np.unique(rows, axis=0).shape == (10, 8)


class Variational(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode, self.drop, self.decode = nn.Linear(16, 32), nn.Dropout(0.2), nn.Linear(16, 16)

    def forward(self, x):
        mean, log_variance = self.encode(x).chunk(2, 1)
        code = self.drop(mean + torch.randn_like(mean) * (log_variance / 2).exp())
        return self.decode(code) * torch.randint(1, 6, (8, 1))


@needs_emulator
@pytest.mark.parametrize("precision", ["fp16", "w8a16"])
def test_the_npu_gets_the_same_noise_and_stays_one_graph(export, precision):
    case = export(Variational(), torch.randn(8, 16))
    assert any("model.eval()" in warning for warning in case.compile()["warnings"])
    x, on_cpu = np.random.default_rng(0).standard_normal((8, 16), np.float32), package.load(case.program)
    np.save(calibration := case.folder / "calibration.npy", torch.randn(256, 16).numpy())
    quantizing = () if precision == "fp16" else ("--precision", precision, "--calib", calibration)
    report = case.compile(*NPU, *quantizing, "--require-npu")
    assert (report["npu_partitions"], report["cpu_nodes"]) == (1, [])
    on_npu = package.load(case.program)
    for program in on_cpu, on_npu:
        program.set_seed(2**63 + 5)
    for _ in range(2):
        assert sqnr_db(on_cpu(x), on_npu(x)) > 35
    hexcast_json("compare", case.model, case.program, "--input", calibration, "--min-sqnr", 30)


@needs_emulator
def test_noise_alone_leaves_one_npu_graph(export):
    case = export(lambda x: x + torch.randn_like(x), torch.zeros(64, 64))
    assert case.compile(*NPU)["npu_partitions"] == 1
    noise = case.run()["output_0"]
    assert abs(noise.mean()) < 0.05
    assert abs(noise.std() - 1) < 0.05


def test_training_draws_anew_for_each_batch_by_its_seed(export):
    class Spread(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = nn.Parameter(torch.ones(N))

        def forward(self, x):
            return self.scale * torch.randn_like(x)

    case = export(Spread(), torch.zeros(1, N))
    case.compile("--train", "*", "--loss", "mse")
    data, weights = case.folder / "data.safetensors", case.folder / "weights.safetensors"
    save_file({"x": torch.zeros(1, N), "target": torch.zeros(1, N)}, data)

    def train(*flags):
        hexcast("train", case.program, "--data", data, "-o", weights, "--optimizer", "sgd", "--lr", N / 200, *flags)
        (scale,) = load_tensors(weights).values()
        weights.unlink()
        return scale

    # A step multiplies each scale by 1 - z * z / 100.
    one, two = train(), train("--epochs", 2)
    first, second = (1 - one) * 100, (1 - two / one) * 100
    assert distance(first, torch.randn(N).square().numpy()) < 0.025
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03
    assert np.array_equal(train(), one)
    assert not np.array_equal(train("--seed", 1), one)


@pytest.mark.parametrize("flags", [(), ("--train", "*", "--loss", "mse")])
def test_noise_that_a_vmap_shares_is_refused(export, flags):
    class Shared(nn.Linear):
        def forward(self, x):
            return torch.vmap(lambda row: F.dropout(row * self.bias), randomness="same")(x)

    case = export(Shared(3, 3), torch.ones(4, 3))
    assert 'randomness="different"' in hexcast_error("compile", case.model, "-o", case.program, *flags)["message"]

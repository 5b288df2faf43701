"""The train command against torch.optim, and what it does when things go wrong."""

import copy
import itertools
import signal
import struct
import subprocess
import time

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import nn

from harness import (
    BUILD,
    HEXCAST,
    NPU,
    export_case,
    hexcast,
    hexcast_error,
    hexcast_json,
    needs_emulator,
    run_program,
    sqnr_db,
)


class Run:
    """A model compiled for training, with its data on disk."""

    def __init__(self, folder, model, x, target, batch, *flags):
        self.model, self.x, self.target, self.batch = copy.deepcopy(model), x, target, batch
        self.case = export_case(folder, copy.deepcopy(model), x[:batch].clone())
        self.report = self.case.compile(*flags)
        self.data, self.weights = folder / "data.safetensors", folder / "weights.safetensors"
        save_file({"input": x, "target": target}, self.data)

    def words(self, *flags, output=None):
        return ("train", self.case.program, "--data", self.data, "-o", output or self.weights, *flags)

    def train(self, *flags, **options):
        return hexcast_json(*self.words(*flags), **options)

    def in_pytorch(self, make_optimizer, loss, steps, *, accumulate=1, clip=None, rate=lambda step: 1):
        model = copy.deepcopy(self.model)
        optimizer = make_optimizer([p for p in model.parameters() if p.requires_grad])
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rate)
        batches = list(
            zip(self.x.split(self.batch * accumulate), self.target.split(self.batch * accumulate), strict=True)
        )
        losses = []
        for step in range(steps):
            x, target = batches[step % len(batches)]
            optimizer.zero_grad()
            value = loss(model(x), target)
            value.backward()
            losses.append(value.item())
            if clip:
                nn.utils.clip_grad_norm_(model.parameters(), clip)
            optimizer.step()
            schedule.step()
        return model, losses


def changes_db(start, expected, weights):
    """How well the changes to the weights agree, which is stricter than the weights themselves."""
    actual, first, last = load_file(weights), start.state_dict(), expected.state_dict()
    moved = [
        np.concatenate([(side[name] - first[name]).flatten().float() for name in actual]) for side in (last, actual)
    ]
    return sqnr_db(*moved)


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    """27 rows in batches of 8, so the last is not full, and one label to ignore."""
    torch.manual_seed(0)
    x, target = torch.randn(27, 6), torch.randint(0, 3, (27,))
    target[3] = -100
    model = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 3))
    return Run(tmp_path_factory.mktemp("classifier"), model, x, target, 8, "--train", "*", "--loss", "cross-entropy")


def warm_cosine(step):
    return (step + 1) / 5 if step < 5 else (1 + np.cos(np.pi * (step - 5) / 15)) / 2


@pytest.mark.parametrize(
    ("flags", "optimizer", "options"),
    [
        ("--optimizer sgd --lr 0.1", lambda p: torch.optim.SGD(p, 0.1), {}),
        (
            "--optimizer sgd --lr 0.1 --momentum 0.9 --weight-decay 0.01",
            lambda p: torch.optim.SGD(p, 0.1, 0.9, weight_decay=0.01),
            {},
        ),
        ("--lr 0.01", lambda p: torch.optim.AdamW(p, 0.01), {}),
        ("--lr 0.01 --momentum 0", lambda p: torch.optim.AdamW(p, 0.01, (0.0, 0.999)), {}),
        (
            "--lr 0.01 --weight-decay 0 --accumulate 3",
            lambda p: torch.optim.AdamW(p, 0.01, weight_decay=0),
            {"accumulate": 3},
        ),
        (
            "--optimizer sgd --lr 0.5 --clip 0.1 --warmup 5 --schedule cosine",
            lambda p: torch.optim.SGD(p, 0.5),
            {"clip": 0.1, "rate": warm_cosine},
        ),
    ],
    ids=["sgd", "momentum", "adamw", "no first beta", "accumulated", "clipped and scheduled"],
)
def test_twenty_steps_match_torch_optim(classifier, flags, optimizer, options):
    result = classifier.train("--steps", 20, "--no-shuffle", "--eval", classifier.data, *flags.split())
    expected, losses = classifier.in_pytorch(optimizer, F.cross_entropy, 20, **options)
    assert changes_db(classifier.model, expected, classifier.weights) > 80
    if "accumulate" not in options:
        assert [entry["loss"] for entry in result["log"]] == pytest.approx(losses, rel=1e-4)
    logits, counted = expected(classifier.x), classifier.target >= 0
    assert result["after"]["loss"] == pytest.approx(F.cross_entropy(logits, classifier.target).item(), rel=1e-4)
    assert result["after"]["accuracy"] == pytest.approx(
        (logits.argmax(1) == classifier.target)[counted].float().mean().item()
    )


def test_trained_weights_serve_run_compile_compare_and_pytorch(classifier, tmp_path):
    hexcast(*classifier.words("--epochs", 3, "--lr", 0.05), binary=BUILD / "hexcast-run")
    model = copy.deepcopy(classifier.model)
    model.load_state_dict(load_file(classifier.weights))
    expected, program = model(classifier.x).detach().numpy(), classifier.case.program
    assert sqnr_db(expected, run_program(program, classifier.data)["output_0"]) < 20
    assert sqnr_db(expected, run_program(program, classifier.data, "--weights", classifier.weights)["output_0"]) > 80
    baked = tmp_path / "baked.hxp"
    hexcast("compile", classifier.case.model, "-o", baked, "--weights", classifier.weights)
    assert sqnr_db(expected, run_program(baked, classifier.data)["output_0"]) > 80
    assert hexcast_json("compare", classifier.case.model, baked, "--weights", classifier.weights)["first_bad"] is None
    assert hexcast_json("compare", classifier.case.model, program)["first_bad"] is None

    wrong = tmp_path / "wrong.safetensors"
    for name, tensor in [
        ("0.bias", torch.zeros(3)),
        ("0.bias", torch.zeros(16, dtype=torch.int64)),
        ("9.bias", torch.zeros(16)),
    ]:
        save_file({name: tensor}, wrong)
        assert name in hexcast_error("run", program, "--input", classifier.data, "--weights", wrong)["message"]
        assert name in hexcast_error("compile", classifier.case.model, "-o", baked, "--weights", wrong)["message"]


def test_shuffling_is_seeded_and_takes_each_row_once(classifier):
    def weights(*flags):
        classifier.train("--optimizer", "sgd", "--lr", 1, *flags)
        return classifier.weights.read_bytes()

    assert weights("--seed", 1) == weights("--seed", 1) != weights("--seed", 2)
    weights("--accumulate", 4)
    expected, _ = classifier.in_pytorch(lambda p: torch.optim.SGD(p, 1), F.cross_entropy, 1, accumulate=4)
    assert changes_db(classifier.model, expected, classifier.weights) > 80


def test_norms_update_their_statistics_unless_frozen(tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 3, 3, bias=False), nn.BatchNorm2d(3)
    )
    flags = ("--train", "3.*", "--train", "4.*", "--loss", "mse")
    run = Run(tmp_path, model, torch.randn(12, 2, 6, 6), torch.randn(12, 3, 2, 2), 4, *flags)
    run.train("--steps", 6, "--no-shuffle", "--optimizer", "sgd", "--lr", 0.1)
    run.model[:2].requires_grad_(False).eval()
    expected, _ = run.in_pytorch(lambda p: torch.optim.SGD(p, 0.1), F.mse_loss, 6)
    saved = load_file(run.weights)
    assert {name.split(".")[0] for name in saved} == {"3", "4"}
    assert saved["4.num_batches_tracked"] == 6
    assert changes_db(run.model, expected, run.weights) > 80
    actual = run_program(run.case.program, run.data, "--weights", run.weights)["output_0"]
    assert sqnr_db(expected.eval()(run.x).detach().numpy(), actual) > 80


def test_dropout_trains_and_the_forward_method_has_none_and_its_own_batch(export, tmp_path):
    model = nn.Sequential(nn.Linear(1, 4000), nn.Dropout(0.25))
    case = export(model, torch.ones(2, 1), dynamic_shapes=({0: torch.export.Dim("rows")},))
    assert "model.eval()" in case.compile()["warnings"][0]
    report = case.compile("--train", "*", "--loss", "mse", "--shape", "train:input=1x1", "--shape", "forward:input=3x1")
    assert [method["inputs"][0]["shape"] for method in report["methods"]] == [[1, 1], [3, 1]]
    data, weights = tmp_path / "data.safetensors", tmp_path / "weights.safetensors"
    save_file({"input": torch.ones(1, 1), "y": torch.zeros(1, 4000)}, data)
    clean = model.eval()(torch.ones(1, 1)).detach()
    assert sqnr_db(clean.numpy(), run_program(case.program, data)["output_0"]) > 80

    def changes(steps):
        hexcast(
            "train",
            case.program,
            "--data",
            data,
            "--target",
            "y",
            "-o",
            weights,
            "--optimizer",
            "sgd",
            "--lr",
            100,
            "--steps",
            steps,
        )
        return load_file(weights)["0.bias"] - model[0].bias.detach()

    change = changes(1)
    assert (change == 0).float().mean() == pytest.approx(0.25, abs=0.03)
    assert sqnr_db((-100 * 2 * clean[0] / 0.75**2 / 4000)[change != 0].numpy(), change[change != 0].numpy()) > 80
    assert (changes(2) == 0).float().mean() == pytest.approx(0.25**2, abs=0.02)


def test_killed_and_resumed_gives_the_same_bytes(tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 32), nn.BatchNorm1d(32), nn.Dropout(0.2), nn.Linear(32, 2))
    run = Run(tmp_path, model, torch.randn(50, 6), torch.randn(50, 2), 8, "--train", "*", "--loss", "mse")
    flags = ("--steps", 3000, "--accumulate", 2, "--schedule", "cosine", "--drop-last", "--threads", 1)
    whole = tmp_path / "whole.safetensors"
    hexcast(*run.words(*flags, output=whole))

    checkpoint = tmp_path / "weights.safetensors.checkpoint"
    for delay in (0, 0.003, 0.011):
        before = checkpoint.read_bytes() if checkpoint.exists() else None
        words = [str(word) for word in (HEXCAST, *run.words(*flags, "--resume", "--checkpoint-every", 1))]
        with subprocess.Popen(words, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and (not checkpoint.exists() or checkpoint.read_bytes() == before):
                time.sleep(0.001)
            time.sleep(delay)
            process.kill()
        assert process.returncode == -signal.SIGKILL
    assert 0 < run.train(*flags, "--resume")["resumed_from"] < 3000
    assert run.weights.read_bytes() == whole.read_bytes()


def test_failures_are_explained_and_keep_what_was_trained(classifier, tmp_path):
    weights, checkpoint = tmp_path / "w.safetensors", tmp_path / "w.safetensors.checkpoint"
    hexcast(*classifier.words("--steps", 2, output=weights))
    good_weights, good = weights.read_bytes(), checkpoint.read_bytes()

    def fails(*flags, data=classifier.data, status=1, **options):
        message = hexcast_error(
            "train", classifier.case.program, "--data", data, "-o", weights, *flags, status=status, **options
        )["message"]
        assert weights.read_bytes() == good_weights
        return message

    bad = tmp_path / "bad.safetensors"
    save_file({"input": classifier.x * torch.inf, "target": classifier.target}, bad)
    assert "loss is not finite at step 3" in fails("--resume", "--checkpoint-every", 1, data=bad)
    save_file({"input": classifier.x, "target": classifier.target * 0 + 3}, bad)
    assert "label 3 is out of range" in fails(data=bad)
    assert "positive" in fails("--log-every", 0, status=2)
    assert "--seed" in fails("--resume", "--seed", 5)
    assert "optimizer" in fails("--resume", "--optimizer", "sgd")
    limited = ("-c", 'trap "" XFSZ; ulimit -f 1; exec "$@"', "sh", HEXCAST, *classifier.words(output=weights))
    assert "cannot write" in hexcast(*limited, binary="sh", status=1).stderr
    assert (weights.read_bytes(), checkpoint.read_bytes()) == (good_weights, good)

    for damaged in (good[:-9], struct.pack("<Q", 1 << 40) + good[8:], good_weights, b"notes"):
        checkpoint.write_bytes(damaged)
        assert "cannot resume" in fails("--resume")
    checkpoint.unlink()
    assert "--weights" in fails("--resume")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad.safetensors", "w.safetensors"]


@pytest.mark.parametrize(("precision", "lowest_db"), [("w8a16", 30), ("w4a16", 8)])
def test_quantized_weights_are_stored_once_and_never_expanded_at_load(tmp_path, precision, lowest_db):
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 4, 1), nn.Conv2d(4, 8, 3, stride=2), nn.Flatten(), nn.Linear(128, 1024)
    flags = "--train", "0.*", "--loss", "mse", "--precision", precision
    run = Run(tmp_path, nn.Sequential(*layers), torch.randn(8, 2, 9, 9), torch.randn(8, 1024), 8, *flags)
    assert run.report["file_bytes"] < 1.3 * 128 * 1024
    hexcast("bench", run.case.program, "--method", "train", "--runs", 1, "--trace", tmp_path / "trace.json")
    trace = (tmp_path / "trace.json").read_text()
    assert trace.count('"streamed_gemm"') == trace.count('"dequantize"') == 2
    run.train("--steps", 3, "--optimizer", "sgd", "--lr", 1)
    run.model[1:].requires_grad_(False)
    expected, _ = run.in_pytorch(lambda p: torch.optim.SGD(p, 1), F.mse_loss, 3)
    assert changes_db(run.model, expected, run.weights) > lowest_db


def test_the_thread_count_does_not_change_the_weights(tmp_path):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.MaxPool2d(2), nn.Conv2d(16, 16, 3), nn.Flatten()
    model, flags = nn.Sequential(*layers, nn.Linear(1024, 300)), ("--train", "*", "--loss", "cross-entropy")
    run = Run(tmp_path, model, torch.randn(32, 3, 22, 22), torch.randint(300, (32,)), 16, *flags)
    saved = []
    for threads in (1, 3):
        run.train("--steps", 2, "--accumulate", 2, "--clip", 0.1, "--threads", threads)
        saved.append(run.weights.read_bytes())
    assert saved[0] == saved[1]


def test_a_resize_is_no_frozen_layer(export):
    case = export(
        nn.Sequential(nn.Conv2d(2, 2, 1), nn.Upsample(scale_factor=2, mode="bilinear")), torch.ones(1, 2, 8, 8)
    )
    flags = "--train", "*", "--loss", "mse", "--precision", "w4a16"
    assert "there are none" in hexcast_error("compile", case.model, "-o", case.program, *flags, status=2)["message"]


def test_frozen_weights_may_be_quantized(tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 256), nn.Tanh(), nn.Linear(256, 256))
    run = Run(
        tmp_path,
        model,
        torch.randn(8, 8),
        torch.randn(8, 256),
        8,
        "--train",
        "0.*",
        "--loss",
        "mse",
        "--precision",
        "w8a16",
    )
    assert run.report["file_bytes"] < 0.7 * 4 * 256 * 256
    run.train("--steps", 5, "--optimizer", "sgd", "--lr", 1)
    run.model[2].requires_grad_(False)
    expected, _ = run.in_pytorch(lambda p: torch.optim.SGD(p, 1), F.mse_loss, 5)
    assert 35 < changes_db(run.model, expected, run.weights) < 70


@needs_emulator
def test_an_mlp_trains_on_the_emulator_as_in_pytorch(tmp_path):
    torch.manual_seed(0)
    sizes = (16, 32, 32, 32, 4)
    layers = [layer for pair in itertools.pairwise(sizes) for layer in (nn.Linear(*pair, bias=False), nn.ReLU())]
    x = torch.randn(128, 16)
    flags = ("--train", "*", "--loss", "mse")
    run = Run(
        tmp_path,
        nn.Sequential(*layers[:-1]),
        x,
        (x @ torch.randn(16, 4) / 4).sin(),
        32,
        *flags,
        *NPU,
        "--weight-sharing=never",
    )
    assert (run.report["npu_partitions"], run.report["cpu_nodes"]) == (2, [])  # one for each method
    result = run.train(
        "--steps", 500, "--no-shuffle", "--optimizer", "sgd", "--lr", 0.05, "--momentum", 0.5, "--log-every", 20
    )
    _, losses = run.in_pytorch(lambda p: torch.optim.SGD(p, 0.05, 0.5), F.mse_loss, 500)
    assert result["measured_on"] == "emulator"
    assert [entry["loss"] for entry in result["log"]] == pytest.approx(np.reshape(losses, (-1, 20)).mean(1), rel=0.05)
    errors = [
        np.square(run_program(run.case.program, run.data, *given)["output_0"] - run.target.numpy()).mean()
        for given in ((), ("--weights", run.weights))
    ]
    assert errors[1] < errors[0] / 4
    for sharing in ("--weight-sharing=always", "--weight-sharing=never"):
        assert run.case.compile(*flags, "--soc", "SM8850", sharing, "--no-verify")["cpu_nodes"] == []


@needs_emulator
def test_a_cnn_learns_on_the_emulator(tmp_path):
    torch.manual_seed(0)
    target = torch.randint(0, 2, (32,))
    x = torch.randn(32, 1, 8, 8) / 2 + torch.where(
        target.reshape(-1, 1, 1, 1) > 0, torch.arange(8) % 2, torch.arange(8)[:, None] % 2
    )
    model = nn.Sequential(
        nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 8, 3), nn.Flatten(), nn.Linear(32, 2)
    )
    run = Run(tmp_path, model, x, target, 8, "--train", "*", "--loss", "cross-entropy", *NPU)
    result = run.train("--epochs", 8, "--lr", 0.01, "--eval", run.data)
    assert (result["measured_on"], run.report["cpu_nodes"]) == ("emulator", [])
    assert result["after"]["accuracy"] == 1
    assert result["after"]["loss"] < result["before"]["loss"] / 10


@needs_emulator
def test_gradients_that_overflow_fp16_lower_the_scale(tmp_path):
    torch.manual_seed(0)
    x = 300 + torch.randn(256, 4)
    run = Run(
        tmp_path, nn.Sequential(nn.Linear(4, 1)), x, torch.zeros(256, 1), 256, "--train", "*", "--loss", "mse", *NPU
    )
    run.train("--steps", 1, "--optimizer", "sgd", "--lr", 1e-6)
    expected, _ = run.in_pytorch(lambda p: torch.optim.SGD(p, 1e-6), F.mse_loss, 1)
    assert load_file(tmp_path / "weights.safetensors.checkpoint")["trainer.counters"][2] < 0
    assert changes_db(run.model, expected, run.weights) > 30

"""Data of another size than the compiled one gives what PyTorch gives for it, or is refused with the reason."""

import copy
import subprocess

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import nn

import hexcast as hx
from harness import BUILD, NPU, ROOT, hexcast, hexcast_error, hexcast_json, needs_emulator, run_program, sqnr_db

pytestmark = pytest.mark.filterwarnings("ignore:The tensor attributes")


class Using(nn.Module):
    """Calls `function(part, *inputs)`, where `part` is a module or a parameter."""

    def __init__(self, function, part=None):
        super().__init__()
        self.function, self.part = function, nn.Parameter(part) if isinstance(part, torch.Tensor) else part

    def forward(self, *x):
        return self.function(self.part, *x)


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1))

    def forward(self, x):
        sums = x.cumsum(0) + self.total
        self.total.add_(x.sum())
        return sums


def floats(*shape):
    """Makes an input of this shape, with a given number of rows in place of None."""
    return lambda rows: torch.randn([rows if length is None else length for length in shape])


def tokens(rows):
    return torch.randint(0, 9, (rows, 5))


def save(path, inputs, **more):
    save_file({f"x_{i}": x.contiguous() for i, x in enumerate(inputs)} | more, path)
    return path


def merged_heads(linear, x):
    q = linear(x).reshape(len(x), 5, 2, 4).transpose(1, 2).reshape(-1, 5, 4)
    return torch.bmm(torch.bmm(q, q.transpose(1, 2)).softmax(-1), q).reshape(len(x), 2, 5, 4)


def masked_by_row(_, x, mask):
    """As Hugging Face's models build their attention masks."""
    rows, keys = torch.arange(len(x))[:, None, None], torch.arange(5)[None, None, :]
    return x * (mask > 3)[rows, keys]


def cnn():
    layers = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(2), nn.GroupNorm(2, 4), nn.Upsample(scale_factor=2)
    return Using(lambda m, x: m(x), nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3)))


def encoder(**options):
    return Using(lambda m, x: m(x), nn.TransformerEncoderLayer(8, 2, 16, **options))


def lstm(**options):
    return Using(lambda m, x: m(x), nn.LSTM(3, 2, 2, **options))


MODELS = {
    "cnn": (cnn, floats(None, 2, 8, 8)),
    "encoder": (lambda: encoder(batch_first=True), floats(None, 5, 8)),
    "sequence-first encoder": (encoder, floats(5, None, 8)),
    "merged heads": (lambda: Using(merged_heads, nn.Linear(8, 8)), floats(None, 5, 8)),
    "lstm": (lambda: lstm(batch_first=True, bidirectional=True), floats(None, 4, 3)),
    "sequence-first lstm": (lstm, floats(4, None, 3)),
    "given state": (
        lambda: Using(lambda m, x, h: m(x, h), nn.GRU(3, 2, 4, batch_first=True)),
        floats(None, 3, 3),
        floats(4, None, 2),
    ),
    "time merged with the batch": (
        lambda: Using(lambda m, x: m(x)[0].reshape(-1, 2), nn.GRU(3, 2)),
        floats(3, None, 3),
    ),
    "class token": (
        lambda: Using(lambda token, x: torch.cat([token.expand(len(x), 1, 8), x], 1).softmax(1), torch.randn(1, 1, 8)),
        floats(None, 5, 8),
    ),
    "last token": (
        lambda: Using(lambda m, ids: m(ids)[torch.arange(len(ids)), ids.argmax(-1)], nn.Embedding(9, 3)),
        tokens,
    ),
    "mask by row": (lambda: Using(masked_by_row), floats(None, 4, 5), tokens),
    "shared matrix": (lambda: Using(lambda _, x, w: x @ w), floats(None, 4), floats(4, 4)),
    "spectrum": (lambda: Using(lambda _, x: torch.fft.rfft(x).abs()), floats(None, 8)),
}


def check_sizes(export, name, compiled, sizes, *flags, min_db=80):
    torch.manual_seed(0)
    make_model, *makers = MODELS[name]
    model = make_model().eval()
    case = export(model, [make(compiled) for make in makers])
    case.compile("--no-verify", *flags)
    for rows in sizes:
        inputs = [make(rows) for make in makers]
        actual = run_program(case.program, save(case.inputs, inputs))
        for index, expected in enumerate(torch.utils._pytree.tree_leaves(model(*inputs))):
            assert sqnr_db(expected.detach().numpy(), actual[f"output_{index}"]) > min_db
    return case


@pytest.mark.parametrize("name", MODELS)
def test_any_number_of_rows_gives_pytorchs_results(export, remove_notes, name):
    case = check_sizes(export, name, 4, (1, 3, 8, 9))
    with_note = hexcast("run", case.program, "--input", case.inputs).stdout
    remove_notes(case.program)
    assert hexcast("run", case.program, "--input", case.inputs).stdout == with_note


@pytest.mark.parametrize("name", ["lstm", "given state"])
def test_calls_of_one_row_are_joined_along_the_batch(export, name):
    check_sizes(export, name, 1, (3,))


NOTE_REMOVER = r"""
#include <string.h>
#include "hxp/program_file.h"
int main(int argc, char **argv) {
    hx_blob *file;
    hx_module module = {0};
    if (argc != 2 || hx_blob_map_file(NULL, argv[1], &file, NULL)) return 1;
    if (hx_module_read(file, true, &module, NULL)) return 1;
    int removed = 0;
    for (hx_note *note = module.notes.items; note < module.notes.items + module.notes.count; note++)
        if (strncmp(note->key, "batch.", 6) == 0) note->key = "unknown", removed++;
    return !removed || hx_module_save(&module, argv[1], NULL);
}
"""


@pytest.fixture(scope="module")
def remove_notes(tmp_path_factory):
    """Leaves a program without its batch axes, as one of format 1 is."""
    tool = tmp_path_factory.mktemp("tool") / "remove_notes"
    libraries = BUILD / "libhexcast_data.a", BUILD / "libhexcast.a"
    command = ["cc", "-I", ROOT / "src", "-I", ROOT / "include", "-xc", "-", "-xnone", *libraries, "-lm"]
    subprocess.run([*command, "-o", tool], input=NOTE_REMOVER, text=True, check=True)
    return lambda program: hexcast(program, binary=tool)


@needs_emulator
@pytest.mark.parametrize("name", ["cnn", "encoder", "merged heads", "sequence-first lstm"])
def test_an_npu_program_takes_a_short_batch_and_needs_no_note_for_it(export, remove_notes, name):
    case = check_sizes(export, name, 4, (5,), *NPU, min_db=30)
    with_note = run_program(case.program, case.inputs)
    remove_notes(case.program)
    for key, tensor in run_program(case.program, case.inputs).items():
        np.testing.assert_array_equal(tensor, with_note[key], strict=True)


@pytest.mark.parametrize(
    ("model", "shape", "reason"),
    [
        (Using(lambda m, x: m(x), nn.Linear(4, 8)), (4,), "aten.linear"),
        (Using(lambda _, x: x.flip(0).cumsum(0)), (4,), "aten.flip"),
        (Using(lambda position, x: x + position, torch.randn(4, 3)), (4, 3), "aten.add"),
        (Using(lambda _, x: torch.cat([x, torch.zeros(4)])), (4,), "aten.cat"),
        (Using(lambda _, x: x - x.mean()), (4, 3), "combines all rows"),
        (Using(lambda _, x: (x * 2, x.sum())), (4, 3), "combines all rows"),
        (Using(lambda _, x: x[torch.tensor([1, 0, 3, 2])].softmax(1)), (4, 3), "aten.index"),
        (Using(lambda m, x: m(x), Total()), (4,), "aten.cumsum"),
    ],
    ids=["features", "time", "positions", "padding", "statistics", "a total", "a permutation", "state"],
)
def test_without_independent_rows_only_whole_calls_are_taken(export, tmp_path, model, shape, reason):
    case = export(model, torch.randn(shape))
    case.compile("--no-verify")
    assert reason in hexcast("inspect", case.program).stdout
    assert hexcast_json("run", case.program, "--input", save(case.inputs, [torch.randn(8, *shape[1:])]))["calls"] == 2
    short = save(case.inputs, [torch.randn(6, *shape[1:])])
    for command in (
        ("run", case.program, "--input"),
        ("compare", case.model, case.program, "--input"),
        ("compile", case.model, "-o", tmp_path / "q.hxp", "--precision", "w8a8", "--calib"),
    ):
        assert reason in hexcast_error(*command, short)["message"]
    assert reason in hexcast_error("run", case.program, "--input", short, binary=BUILD / "hexcast-run")["message"]


def test_a_longer_sequence_is_not_cut_into_calls(export):
    case = export(lstm().eval(), torch.randn(4, 2, 3))
    assert case.compile("--no-verify")["methods"][0]["batch"]["input_axes"] == [1]
    for steps in (3, 8):
        data = save(case.inputs, [torch.randn(steps, 2, 3)])
        assert "batch is axis 1" in hexcast_error("run", case.program, "--input", data)["message"]


def test_the_preview_shows_the_first_values_of_the_joined_result(export):
    case = export(lambda x: x.cumsum(0), torch.zeros(3, 2))
    case.compile("--no-verify")
    shown = hexcast("run", case.program, "--input", save(case.inputs, [torch.arange(9.0).reshape(3, 3)])).stdout
    assert "[3,3]  0 1 2 3 5 7 ..." in shown


def stepped(model, x, target, loss=F.mse_loss):
    """The model's state after one step of SGD at a rate of 1."""
    model = copy.deepcopy(model)
    loss(model(x), target).backward()
    torch.optim.SGD(model.parameters(), 1).step()
    return model.state_dict()


def assert_same_state(expected, actual):
    for name, value in expected.items():
        np.testing.assert_allclose(actual[name], value, atol=1e-5)


def train_words(case, x, target):
    data, weights = save(case.inputs, [x], target=target), case.folder / "weights.safetensors"
    return "train", case.program, "--data", data, "--optimizer", "sgd", "--lr", 1, "-o", weights


@pytest.mark.parametrize("loss", ["mse", "cross-entropy"])
def test_training_shuffles_and_fills_along_the_batch_of_a_sequence_first_model(export, remove_notes, loss):
    torch.manual_seed(0)
    classifies, x = loss != "mse", torch.randn(6, 5, 3)
    model = Using(lambda m, x: m(x)[0].reshape(-1, 2) if classifies else m(x)[0], nn.GRU(3, 2))
    target = torch.randint(0, 2, (30,)) if classifies else torch.randn(6, 5, 2)
    function = F.cross_entropy if classifies else F.mse_loss
    case = export(model, x[:, :2].contiguous())
    case.compile("--train", "*", "--loss", loss)
    words, expected = train_words(case, x, target), stepped(model, x, target, function)

    report = hexcast_json(*words, "--accumulate", 3, "--eval", case.inputs)
    assert report["before"]["loss"] == pytest.approx(function(model(x), target).item(), rel=1e-5)
    assert_same_state(expected, load_file(words[-1]))
    remove_notes(case.program)
    program = hx.load(case.program)
    hx.train(program, [(x, target)], optimizer="sgd", lr=1)
    assert_same_state(expected, program.state_dict())


def test_filler_never_reaches_a_batch_norm(export):
    torch.manual_seed(0)
    model = Using(lambda m, x: m(x), nn.Sequential(nn.Linear(3, 4, bias=False), nn.BatchNorm1d(4), nn.Linear(4, 2)))
    x, target = torch.randn(13, 3), torch.randn(13, 2)
    case = export(copy.deepcopy(model), x[:8].clone())
    case.compile("--train", "*", "--loss", "mse")
    words, expected = train_words(case, x, target), stepped(model, x[:8], target[:8])

    message = hexcast_error(*words)["message"]
    assert "batch_norm" in message and "--drop-last" in message
    assert hexcast_json(*words, "--drop-last", "--no-shuffle", "--eval", case.inputs)["steps"] == 1
    assert_same_state(expected, load_file(words[-1]))
    checkpoint = case.folder / "weights.safetensors.checkpoint"
    older = {name: tensor.clone() for name, tensor in load_file(checkpoint).items()}
    older["trainer.run"][-1] = 1  # as it was saved before there was --drop-last, or a checksum
    save_file(older, checkpoint)
    assert hexcast_json(*words, "--drop-last", "--no-shuffle", "--steps", 2, "--resume")["resumed_from"] == 1
    assert "holds 5 rows" in hexcast_error(*train_words(case, x[:5], target[:5]), "--drop-last")["message"]

    program, batches = hx.load(case.program), [(x[8:], target[8:]), (x[:8], target[:8])]
    for data, fix in ((batches, "drop_last"), ([(x, target)], "accumulate")):
        with pytest.raises(hx.InputError, match=fix):
            hx.train(program, data)
    hx.train(program, batches, optimizer="sgd", lr=1, drop_last=True)
    assert_same_state(expected, program.state_dict())


def test_filler_never_reaches_a_models_own_loss(export):
    case = export(Using(lambda m, x: (m(x) - x).square().mean(), nn.Linear(3, 3)), torch.randn(4, 3))
    case.compile("--train", "*", "--loss", "model")
    assert "own loss" in hexcast_error(*train_words(case, torch.randn(6, 3), torch.zeros(1)))["message"]
    assert hexcast_json(*train_words(case, torch.randn(8, 3), torch.zeros(1)))["steps"] == 2


def test_the_calls_of_a_model_that_carries_state_are_not_shuffled(export):
    torch.manual_seed(0)
    case = export(Using(lambda m, x: m[1](m[0](x)), nn.ModuleList([Total(), nn.Linear(4, 4)])), torch.randn(4))
    case.compile("--train", "*", "--loss", "mse")
    words, weights = train_words(case, torch.randn(24) / 9, torch.randn(24)), []
    for flags in ((), ("--no-shuffle",), ("--eval", case.inputs)):
        hexcast(*words, *flags)
        weights.append(words[-1].read_bytes())
    assert weights[0] == weights[1] == weights[2]

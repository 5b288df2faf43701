"""--pad: inputs that are shorter than a compiled length, from the command, Python and C, against PyTorch."""

import ctypes

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from torch import nn

import hexcast
from harness import NPU, export_case, hexcast_error, hexcast_json, needs_emulator, run_program, sqnr_db
from hexcast import _c
from hexcast._tensors import as_structs
from onnx_quantized import compile_onnx, save

PADS = ("--pad", "ids=0", "--pad", "mask=0")
LENGTHS = ("--shape", "ids=2x8", "--shape", "ids=2x16")


class Encoder(nn.Module):
    def __init__(self, pool=None):
        super().__init__()
        self.tokens, self.positions, self.qkv = nn.Embedding(50, 16), nn.Embedding(64, 16), nn.Linear(16, 48)
        self.pool = pool or (lambda hidden, weights: (hidden * weights).sum(1) / weights.sum(1))

    def forward(self, ids, mask):
        x = self.tokens(ids) + self.positions(torch.arange(ids.shape[1]))
        q, k, v = self.qkv(x).chunk(3, -1)
        attention = (q @ k.mT / 4).masked_fill(mask[:, None] == 0, torch.finfo(torch.float32).min).softmax(-1)
        hidden = x + attention @ v
        pooled = self.pool(hidden, mask[..., None].float())
        return {"hidden": hidden, "pooled": pooled, "attention": attention, "by_time": hidden.transpose(0, 1)}


def text(length, rows=2):
    ids = np.random.default_rng(length).integers(1, 50, (rows, length))
    return {"ids": ids, "mask": np.ones_like(ids)}


def exported(folder, pool=None, is_dynamic=True, ids=None):
    torch.manual_seed(0)
    model, length = Encoder(pool).eval(), {1: torch.export.Dim("length", max=64)}
    ids = torch.randint(1, 50, (2, 6)) if ids is None else ids
    shapes = (length, length) if is_dynamic else None
    return model, export_case(folder, model, (ids, torch.ones_like(ids)), dynamic_shapes=shapes)


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    model, case = exported(tmp_path_factory.mktemp("encoder"))
    case.compile(*LENGTHS, *PADS)
    return model, case


def assert_matches(model, inputs, results, min_db=100):
    with torch.no_grad():
        expected = model(**{name: torch.from_numpy(value) for name, value in inputs.items()})
    for (name, value), result in zip(expected.items(), results, strict=True):
        assert sqnr_db(value.numpy(), result) >= min_db, name


def run(program, inputs, folder):
    save_file(inputs, folder / "in.safetensors")
    return [result for _, result in sorted(run_program(program, folder / "in.safetensors").items())]


@pytest.mark.parametrize(("length", "rows", "method"), [(1, 2, 0), (5, 5, 0), (8, 2, 0), (9, 1, 1), (16, 2, 1)])
def test_run_pads_to_the_next_length_and_cuts_back(encoder, tmp_path, length, rows, method):
    model, case = encoder
    assert_matches(model, text(length, rows), run(case.program, text(length, rows), tmp_path))
    assert hexcast_json("run", case.program, "--input", tmp_path / "in.safetensors")["method"] == f"forward_{method}"


def test_a_folders_files_are_padded_to_the_longest(encoder, tmp_path):
    model, case = encoder
    for length in (3, 11):
        save_file(text(length), tmp_path / f"{length:02}.safetensors")
    results = run_program(case.program, tmp_path)
    hidden, pooled, attention, by_time = (result for _, result in sorted(results.items()))
    assert_matches(model, text(3), [hidden[:2, :3], pooled[:2], attention[:2, :3, :3], by_time[:3, :2]])
    assert_matches(model, text(11), [hidden[2:], pooled[2:], attention[2:], by_time[:, 2:]])


def test_lengths_that_do_not_fit_are_refused(encoder, tmp_path):
    _, case = encoder
    for inputs, message in [(text(17), "takes 1 to 16"), (text(5) | {"mask": text(4)["mask"]}, "another has 5")]:
        save_file(inputs, tmp_path / "in.safetensors")
        flags = ("--input", tmp_path / "in.safetensors", "--method", "forward_1")
        assert message in hexcast_error("run", case.program, *flags)["message"]
        with pytest.raises(hexcast.InputError):
            hexcast.load(case.program)(**inputs)


def test_compare_pads_its_inputs(encoder, tmp_path):
    _, case = encoder
    save_file(text(5), tmp_path / "in.safetensors")
    report = hexcast_json("compare", case.model, case.program, "--input", tmp_path / "in.safetensors")
    assert [method["outputs"][0]["passed"] for method in report["methods"]] == [True, True]


def test_python_pads(encoder):
    model, case = encoder
    program = hexcast.compile(case.model, shape={"ids": [(2, 8), (2, 16)]}, pad={"ids": 0, "mask": 0})
    for length in (1, 7, 8, 13):
        assert_matches(model, text(length), program(**text(length)).values())
    assert_matches(model, text(3), program.forward_1(**text(3)).values())


def test_c_finds_the_method_for_a_length(encoder):
    program = hexcast.load(encoder[1].program)
    handle, found = program._open().loaded.handle.pointer, ctypes.c_size_t()

    def method_for(length, start):
        arguments = (ctypes.c_size_t(start), ctypes.c_int64(length), ctypes.byref(found), None)
        return None if _c.lib.hx_program_method_for_length(handle, *arguments) else found.value

    for start in (0, 1):
        assert [method_for(length, start) for length in (0, 1, 8, 9, 16, 17)] == [None, 0, 0, 1, 1, None]


def test_c_refuses_a_short_output_buffer_before_it_writes_any(encoder):
    model, case = encoder
    program, inputs = hexcast.load(case.program), text(3)
    outputs = [np.zeros_like(result) for result in program(**inputs).values()]

    def run_into(buffers):
        given = as_structs(_c.hx_input, list(inputs.values())), 2, as_structs(_c.hx_output, buffers), len(buffers)
        return _c.lib.hx_session_run_padded(program._open().handle.pointer, 0, 3, *given, None)

    assert run_into([*outputs[:-1], outputs[-1][:-1]]) != _c.HX_OK
    assert not any(output.any() for output in outputs)
    assert run_into(outputs) == _c.HX_OK
    assert_matches(model, inputs, outputs)


def test_short_data_calibrates(encoder, tmp_path):
    model, case = encoder
    (tmp_path / "calib").mkdir()
    for length in (2, 5, 8):
        save_file(text(length, rows=32), tmp_path / f"calib/{length}.safetensors")
    flags = ("--shape", "ids=2x8", *PADS, "--precision", "w8a16", "--calib", tmp_path / "calib")
    hexcast_json("compile", case.model, "-o", tmp_path / "p.hxp", *flags)
    assert_matches(model, text(4), run(tmp_path / "p.hxp", text(4), tmp_path), min_db=30)


@needs_emulator
def test_the_npu_pads(encoder, tmp_path):
    model, case = encoder
    hexcast_json("compile", case.model, "-o", tmp_path / "p.hxp", "--shape", "ids=2x8", *PADS, *NPU, "--no-estimate")
    assert_matches(model, text(3), run(tmp_path / "p.hxp", text(3), tmp_path), min_db=40)


@pytest.mark.parametrize(
    ("pads", "message"),
    [
        (["ids=0", "mask=1"], "changes hidden"),
        (["ids=0"], "add --pad mask=VALUE"),
        (["ids=0", "masks=0"], "names no input"),
        (["ids=0.5"], "does not suit ids"),
        (["ids:2=0"], "does not suit ids"),
        (["ids"], "takes INPUT[:AXIS]=VALUE"),
        (["ids=0", "mask:0=0"], "one length"),
        (["ids=50", "mask=0"], "cannot be padded"),
    ],
)
def test_wrong_padding_is_refused(encoder, tmp_path, pads, message):
    flags = [word for pad in pads for word in ("--pad", pad)]
    assert (
        message in hexcast_error("compile", encoder[1].model, "-o", tmp_path / "p.hxp", *flags, status=None)["message"]
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pool": lambda hidden, _: hidden.mean(1), "ids": torch.zeros(2, 6, dtype=torch.int64)}, "changes pooled"),
        ({"pool": lambda hidden, _: hidden[:, -1]}, "changes pooled"),
        ({"pool": lambda hidden, _: hidden.flatten(0, 1)}, "pooled cannot be cut back"),
        ({"is_dynamic": False}, "export the model with that axis dynamic"),
    ],
)
def test_a_model_that_padding_changes_is_refused(tmp_path, options, message):
    _, case = exported(tmp_path, **options)
    assert message in hexcast_error("compile", case.model, "-o", case.program, *PADS, status=None)["message"]


@pytest.mark.parametrize("pad", ["x:0=0", "x:0:1=0"])
def test_an_onnx_name_may_hold_a_colon(tmp_path, pad):
    model = save(tmp_path / "model.onnx", 'g (float[1,n] "x:0") => (float[1,n] y) { y = Neg("x:0") }')
    x = np.arange(5, dtype=np.float32)[None]
    (y,) = run(compile_onnx(model, "--shape", "n=8", "--pad", pad).program, {"x:0": x}, tmp_path)
    assert y.tolist() == (-x).tolist()

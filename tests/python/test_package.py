"""The Python package, against the library in build/. PyTorch gives the right answers."""

import copy
import gc
import json
import os
import re
import signal
import subprocess
import sys
import threading
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from html import unescape
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import harness
import hexcast
from harness import children, needs_emulator, sqnr_db

pytestmark = pytest.mark.filterwarnings(
    "error::hexcast.HexcastWarning", "error::pytest.PytestUnraisableExceptionWarning"
)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def mlp():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 3)).eval()


@pytest.fixture(scope="module")
def mlp_file(mlp, tmp_path_factory):
    path = tmp_path_factory.mktemp("mlp") / "mlp.pt2"
    torch.export.save(torch.export.export(mlp, (torch.randn(4, 8),)), path)
    return path


def python(code, *arguments):
    environment = os.environ | {"PYTHONPATH": str(harness.ROOT / "python")}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300, check=False)
    assert (done.returncode, done.stderr) == (0, "")


# Compiling and calling


def test_modules_exports_and_paths_all_compile(mlp, mlp_file):
    x = torch.randn(4, 8)
    for given in [(mlp, (x,)), (mlp, x.numpy()), (torch.export.export(mlp, (x,)),), (str(mlp_file), x)]:
        program = hexcast.compile(*given)
        assert program.report["verified"] and program.engine == "cpu"
        assert_close(program(x), mlp(x))
        assert_close(program(input=x.numpy()), mlp(x).detach().numpy())


def test_inputs_may_have_any_layout_and_any_dtype_that_fits(mlp, mlp_file):
    program, x = hexcast.compile(mlp_file), torch.randn(4, 8).bfloat16().float()
    array = x.numpy()
    misaligned = np.frombuffer(b"\0" + array.tobytes(), np.float32, offset=1).reshape(4, 8)
    arrays = [np.asfortranarray(array), array[::-1].copy()[::-1], array.astype(">f8"), misaligned, array.tolist()]
    for given in [x.t().contiguous().t(), x.bfloat16(), x.clone().requires_grad_(), *arrays]:
        assert_close(torch.as_tensor(program(given)), mlp(x))


def test_bfloat16_integers_scalars_and_empty_tensors():
    def model(x, ids, scale, empty):
        return x + x, ids + 1, scale * 2, empty.sum(0)

    x, ids = torch.randn(5), torch.arange(3, dtype=torch.int32)
    inputs = (x.bfloat16(), ids, torch.tensor(1.5).bfloat16(), torch.zeros(0, 2))
    program = hexcast.compile(model, inputs)
    assert_close(program(*inputs), model(*inputs), rtol=0, atol=0)
    results = program(x.numpy(), [0, 1, 2], 1.5, np.zeros((0, 2)))
    assert_close(results, [r.float().numpy() if r.is_floating_point() else r.numpy() for r in model(*inputs)])
    for bad in ([0, 1, 2.5], [0, 1, 2**40], [0, 1, np.nan]):
        with pytest.raises(hexcast.InputError, match=r"'ids' holds .* does not fit the program's int32"):
            program(x, bad, 1.5, np.zeros((0, 2)))


class Pair(NamedTuple):
    low: torch.Tensor
    high: torch.Tensor


@dataclass
class Scores:
    logits: torch.Tensor
    extra: torch.Tensor | None = None


torch.export.register_dataclass(Scores, serialized_type_name="test_package.Scores")


class Nested(nn.Module):
    def forward(self, pair, parts, factor=2, mask=None, *, bias, mode="sum"):
        total = (pair[0] - pair[1]) * factor + parts["a"] / parts["b"][0] + bias
        return {"pair": Pair(total, -total), "rest": [None, 7, total.max(0), OrderedDict(z=bias + 1)], 3: Scores(total)}


@pytest.fixture(scope="module")
def nested():
    a, b, c, d, e = torch.rand(5, 3) + 1
    args, kwargs = (Pair(a, b), {"a": c, "b": [d]}, 3, None), {"bias": e, "mode": "sum"}
    return hexcast.compile(Nested(), args, example_kwargs=kwargs), args, kwargs


def test_nested_arguments_and_results(nested):
    program, (pair, parts, *_), kwargs = nested
    expected = Nested()(pair, parts, 3, **kwargs)
    reordered = dict(reversed(parts.items()))
    for result in (
        program(pair, parts, 3, None, **kwargs),
        program(bias=kwargs["bias"], parts=reordered, factor=3, pair=list(pair)),
    ):
        assert torch.utils._pytree.tree_structure(result) == torch.utils._pytree.tree_structure(expected)
        assert_close(torch.utils._pytree.tree_leaves(result), torch.utils._pytree.tree_leaves(expected))

    args, kwargs = torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.numpy, ((pair, parts), kwargs))
    result = program(*args, **kwargs)
    assert_close([result["pair"].high, result[3].logits], [expected["pair"].high.numpy(), expected[3].logits.numpy()])


def test_wrong_arguments_are_named(nested):
    program, (pair, parts, *_), kwargs = nested
    for args, more, message in [
        ((pair, parts, 4), {}, "factor was fixed at 3 .* given 4"),
        ((pair, parts, 3, pair[0]), {}, "mask was fixed at None .* given a tensor"),
        ((pair, parts), {"mode": "max"}, "mode was fixed at 'sum'"),
        ((pair, parts), {"facter": 3}, "did you mean 'factor'"),
        ((pair, parts), {"parts": parts}, "'parts' is given twice"),
        ((pair, parts, 3, None, pair[0]), {}, r"takes \(pair, parts, factor, mask, \*, bias, mode\)"),
        ((pair,), {}, "'parts_a' is missing"),
        ((pair, {"a": pair[0]}), {}, r"keys \['a', 'b'\]"),
        ((pair, {"a": pair[0], "b": []}), {}, r"parts\['b'\] was exported as a list with 1 items"),
        ((pair, parts | {"a": torch.zeros(4)}), {}, r"'parts_a' has the shape \[4\], but the program takes \[3\]"),
        ((pair, parts | {"a": "text"}), {}, "must be a tensor of numbers"),
    ]:
        with pytest.raises(ValueError, match=message):
            program(*args, **(kwargs | more))


def test_keywords_in_another_order_than_the_signature():
    a, b = torch.randn(2, 3)
    assert_close(hexcast.compile(lambda a, b: a - b, {"b": b, "a": a})(a, b), a - b)
    assert_close(hexcast.compile(torch.sub, (a, b))(a, b), a - b)


def test_an_input_that_the_model_changes_is_changed():
    program = hexcast.compile(lambda x: x.add_(1) * 2, torch.zeros(2, 3))
    tensor, array = torch.zeros(3, 2).t(), np.zeros((2, 3))
    assert program(tensor).sum() == program(array).sum() == 12
    assert tensor.sum() == array.sum() == 6
    with pytest.raises(hexcast.InputError, match="in place"):
        program(np.broadcast_to(array[0], (2, 3)))


def test_complex_arguments_and_results():
    def model(z, x):
        return z * torch.fft.rfft(x), z.abs()

    z, x = torch.randn(5, 2, dtype=torch.complex64).t(), torch.randn(2, 8)
    program = hexcast.compile(model, (z, x), input=[(z, x)])
    assert_close(program(z.conj(), x), model(z.conj(), x))
    assert_close(program(z.numpy().astype(np.complex128), x.numpy()), [r.numpy() for r in model(z, x)])


def test_results_have_their_actual_length():
    def model(x):
        return x[x[:, 0] > 0], x[:, x[0] > 0]

    program = hexcast.compile(model, torch.randn(4, 3))
    for x in (torch.randn(4, 3), torch.ones(4, 3), -torch.ones(4, 3)):
        assert_close(program(x), model(x))


def test_frames_are_normalized_in_the_program():
    model, mean, std = nn.Conv2d(3, 2, 3).eval(), [0.4, 0.5, 0.6], 0.25
    frame = torch.randint(256, (1, 5, 6, 3), dtype=torch.uint8)
    x = ((frame / 255 - torch.tensor(mean)) / std).permute(0, 3, 1, 2)
    program = hexcast.compile(model, x, frame_input="input", mean=mean, std=std, input=frame)
    assert_close(program(frame), model(x))
    assert hexcast.compare(program, frame).first_bad is None


def test_an_argument_and_a_result_become_state():
    program = hexcast.compile(lambda x, h: (x + h, x + h * 2), (torch.ones(2), torch.ones(2)), state={"h": "output_1"})
    assert_close([program(torch.ones(2)), program(torch.ones(2), None)], [(torch.ones(2) * n, None) for n in (1, 2)])
    assert program.state_dict()["h"].tolist() == [3, 3]
    with pytest.raises(hexcast.InputError, match="own state"):
        program(torch.ones(2), torch.ones(2))
    assert hexcast.compare(program).first_bad is None


def test_a_method_is_chosen_by_shape(mlp):
    dynamic = ({0: torch.export.Dim("batch")},)
    shapes = {"small": {"input": (2, 8)}, "large": {"input": torch.Size([5, 8])}}
    program = hexcast.compile(
        mlp,
        torch.randn(3, 8),
        dynamic_shapes=dynamic,
        shape=shapes,
        input={"small": torch.ones(2, 8), "large": [torch.ones(5, 8)]},
    )
    assert [method.inputs[0].shape for method in program.methods.values()] == [(2, 8), (5, 8)]
    for x in (torch.randn(2, 8), torch.randn(5, 8)):
        assert_close(program(x), mlp(x))
    with pytest.raises(hexcast.InputError, match=r"(?s)fit none.*small.*large"):
        program(torch.randn(3, 8))


def test_examples_give_a_dynamic_export_its_sizes(mlp):
    exported = torch.export.export(mlp, (torch.randn(3, 8),), dynamic_shapes=({0: torch.export.Dim("batch")},))
    examples = {"one": torch.randn(1, 8), "six": torch.randn(6, 8)}
    program = hexcast.compile(dict.fromkeys(examples, exported), examples)
    assert program.report["verified"]
    assert_close([program(x) for x in examples.values()], [mlp(x) for x in examples.values()])


def test_errors_carry_the_librarys_message_and_code(mlp_file, tmp_path):
    (tmp_path / "junk").write_bytes(b"junk" * 100)
    for call, words in [
        (lambda: hexcast.load(tmp_path / "junk"), ("run", tmp_path / "junk")),
        (lambda: hexcast.compile(tmp_path / "junk"), ("compile", tmp_path / "junk", "-o", tmp_path / "p")),
        (lambda: hexcast.compile(mlp_file, soc="SM1"), ("compile", mlp_file, "-o", tmp_path / "p", "--soc", "SM1")),
        (lambda: hexcast.compile(mlp_file, soc="auto"), ("compile", mlp_file, "-o", tmp_path / "p", "--soc", "auto")),
    ]:
        with pytest.raises(hexcast.Error) as caught:
            call()
        assert {"code": caught.value.code, "message": str(caught.value)} == harness.hexcast_error(*words, status=None)
    for bad in [{"precision": "w3"}, {"threads": 2**40}, {"holdout": 0}, {"soc": "SM8650\0x"}, {"mean": [1, 2]}]:
        with pytest.raises(hexcast.InputError, match=f"{next(iter(bad))} takes"):
            hexcast.compile(mlp_file, **bad)


def test_a_missed_threshold_raises_and_keeps_the_program(mlp_file):
    with pytest.raises(hexcast.AccuracyError, match="output_0") as caught:
        hexcast.compile(mlp_file, precision="w8a8", calibration=torch.randn(64, 8), min_sqnr={"output_0": 90})
    assert 20 < caught.value.program.report["sqnr_db"] < 90
    with pytest.warns(hexcast.HexcastWarning, match="never reads its input 'b'") as warned:
        hexcast.compile(lambda a, b: a + 1, (torch.ones(1), torch.ones(1)))
    assert warned[0].filename == __file__


def test_calibration_from_any_batches_gives_the_commands_program(mlp_file, tmp_path):
    x = torch.randn(22, 8)
    np.save(tmp_path / "x.npy", x.numpy())
    flags = ["--precision", "w8a8", "--calib", tmp_path / "x.npy", "--pin", "2=w8a16", "--range-method", "minmax"]
    harness.hexcast("compile", mlp_file, "-o", tmp_path / "command.hxp", *flags)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, torch.arange(22)), batch_size=8)
    config = {"precision": "w4a16", "pin": {"2": "w8a16"}, "range-method": "minmax"}
    for data in [loader, ({"input": rows, "labels": 0} for rows in x.split(4)), x.numpy(), (x,), tmp_path / "x.npy"]:
        hexcast.compile(mlp_file, precision="w8a8", calibration=data, config=config).save(tmp_path / "python.hxp")
        assert (tmp_path / "python.hxp").read_bytes() == (tmp_path / "command.hxp").read_bytes()

    with pytest.raises(hexcast.InputError, match=r"^calibration/batch-0000001.*\[4, ?7\]"):
        hexcast.compile(mlp_file, precision="w8a8", calibration=[x, torch.ones(4, 7)])
    with pytest.raises(hexcast.InputError, match="no batches"):
        hexcast.compile(mlp_file, precision="w8a8", calibration=iter([]))


def test_autos_choice_repeats_as_a_config(mlp_file, tmp_path):
    x, config = torch.randn(64, 8), tmp_path / "config.json"
    chosen = hexcast.compile(mlp_file, precision="auto", calibration=x, min_sqnr=50, save_config=config)
    assert json.loads(config.read_text()) == chosen.report["config"]
    assert_close(hexcast.compile(mlp_file, calibration=x, config=config)(x[:4]), chosen(x[:4]), rtol=0, atol=0)


def test_weights_from_memory(mlp, mlp_file):
    other, x = copy.deepcopy(mlp), torch.randn(4, 8)
    nn.init.normal_(other[0].weight)
    program = hexcast.compile(mlp_file, weights=other.state_dict())
    assert_close(program(x), other(x))
    assert hexcast.compare(program).first_bad is None


@needs_emulator
def test_the_emulator_and_cpu_fallbacks(mlp, mlp_file):
    before, x = children(), torch.randn(4, 8)
    with hexcast.compile(mlp_file, soc="SM8650", require_npu=True) as program:
        assert sqnr_db(mlp(x).detach().numpy(), program(x.numpy())) > 40
        assert program.engine == "emulator" and len(children() - before) == 1
    assert children() == before
    with pytest.raises(hexcast.InputError, match="closed"):
        program(x)
    with pytest.warns(hexcast.HexcastWarning, match=r"(?s)on the CPU.*xor"):
        hexcast.compile(lambda x, i: (x.relu(), i ^ 5), (x, torch.arange(4)), soc="SM8650")


@needs_emulator
def test_a_pte_is_written_and_loaded(tmp_path):
    def model(x, *, y):
        return {"sum": x + y, "rest": (x * y, None)}

    x, y = torch.rand(2, 3) + 1
    program = hexcast.compile(model, x, example_kwargs={"y": y}, soc="SM8650", output=tmp_path / "a.pte")
    program.save(tmp_path / "b.pte")
    for each in (program, hexcast.load(tmp_path / "b.pte")):
        assert_close(each(x, y=y), model(x, y=y), rtol=2e-3, atol=0)
        assert each.engine == "emulator" and "SM8650" in repr(each)
    with pytest.raises(hexcast.InputError, match="does not convert"):
        program.save(tmp_path / "c.hxp")


# State, threads and lifetimes


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        return self.total.add_(x).clone()

    def scale(self, factor):
        return self.total.mul_(factor).clone()


@pytest.fixture(scope="module")
def counter_file(tmp_path_factory):
    model, path = Counter(), tmp_path_factory.mktemp("counter") / "counter.hxp"
    hexcast.compile(
        {"add": model, "scale": model.scale}, {"add": torch.ones(2), "scale": torch.tensor(2.0)}, output=path
    )
    return path


def test_methods_share_state(counter_file):
    program = hexcast.load(counter_file)
    first = program.add([1, 2])
    assert program.scale(10).tolist() == [10, 20] and first.tolist() == [1, 2]
    twin, saved = program.clone(), program.state_dict()
    program.reset_state()
    assert (program([1, 1]).tolist(), twin([1, 1]).tolist()) == ([1, 1], [11, 21])
    with pytest.raises(hexcast.InputError, match="no state or trainable parameter called 'totl'"):
        program.load_state_dict(saved | {"totl": [0, 0]})
    assert program.state_dict()["total"].tolist() == [1, 1]
    program.load_state_dict(saved)
    assert program.scale(2).tolist() == [20, 40]
    assert not hasattr(program, "subtract")


def test_threads_take_turns_and_survive_a_close(counter_file):
    program = hexcast.load(counter_file)
    with ThreadPoolExecutor(4) as pool:
        totals = [total[0] for total in pool.map(program.add, [np.ones(2)] * 400)]
        assert sorted(totals) == list(range(1, 401))
        add = program.add
        calls = [pool.submit(add, np.ones(2)) if i != 100 else pool.submit(program.close) for i in range(200)]
    assert {str(call.exception()) for call in calls} == {"None", "the program is closed"}


def test_parts_outlive_their_program_and_its_file(counter_file, tmp_path):
    path = tmp_path / "counter.hxp"
    path.write_bytes(counter_file.read_bytes())
    program = hexcast.load(path)
    add, twin = program.add, copy.deepcopy(program)
    path.unlink()
    del program
    gc.collect()
    assert add([1, 2]).tolist() == [1, 2] and twin.report["verified"]
    twin.save(path)
    assert path.read_bytes() == counter_file.read_bytes()
    with pytest.raises(hexcast.Error, match="cannot write"):
        twin.save(tmp_path / "missing" / "counter.hxp")


def test_temporary_files_go_with_the_program(mlp, mlp_file, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    program = hexcast.compile(mlp_file, precision="w8a8", calibration=[torch.randn(16, 8)])
    assert [path.name for path in tmp_path.glob("*/*")] == ["program.hxp"]
    del program
    assert not list(tmp_path.iterdir())


@needs_emulator
def test_without_torch_and_across_a_fork(mlp, mlp_file, counter_file, tmp_path):
    x = torch.randn(4, 8)
    np.savez(tmp_path / "case.npz", x=x, y=mlp(x).detach())
    code = """
import os, sys, numpy as np, hexcast
case, program, counter = np.load(sys.argv[1]), hexcast.compile(sys.argv[2], soc="SM8650"), hexcast.load(sys.argv[3])
x, y = case["x"], case["y"]
def check(total):
    assert np.allclose(program(x), y, atol=0.01) and counter.add([1, 1])[0] == total
check(1)
if not (child := os.fork()):
    check(2)
    sys.exit()
assert os.waitpid(child, 0)[1] == 0
check(2)
assert hexcast.compare(program, x).passed and "torch" not in sys.modules
"""
    python(code, tmp_path / "case.npz", mlp_file, counter_file)


def test_ctrl_c_stops_a_compile_and_writes_nothing(mlp_file, tmp_path):
    """The signal comes from another thread, at any point in the library or in a callback."""
    handler, steps = signal.signal(signal.SIGINT, signal.default_int_handler), []
    started, x = threading.Event(), torch.randn(4 * 200_000, 8)

    def interrupt():
        started.wait()
        os.kill(os.getpid(), signal.SIGINT)

    def progress(step, done, total):
        steps.append(step)
        if total > 1000:
            started.set()

    try:
        for _ in range(5):
            started.clear()
            threading.Thread(target=interrupt, daemon=True).start()
            with pytest.raises(KeyboardInterrupt):
                hexcast.compile(mlp_file, precision="w8a8", calibration=x, output=tmp_path / "p.hxp", progress=progress)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, handler)
    assert "writing" not in steps and not list(tmp_path.iterdir())


# Comparing


def test_compare_gives_rows_a_metric_and_a_page(mlp, mlp_file, tmp_path):
    x = torch.randn(4, 8)
    program = hexcast.compile(mlp_file, precision="w8a8", calibration=torch.randn(64, 8), output=tmp_path / "p.hxp")
    rows = hexcast.compare(program, [(x, 0)], metric=lambda expected, actual: np.abs(expected - actual).max())
    assert isinstance(rows, list) and rows.passed and rows.first_bad is None
    assert [row["metric"] for row in rows] == pytest.approx([row["max_abs"] for row in rows], rel=1e-5)
    assert rows[-1]["max_abs"] == pytest.approx((program(x) - mlp(x)).abs().max().item(), rel=1e-3)
    page = unescape(re.fullmatch(r'<iframe [^<>]*srcdoc="([^"<>]*)"></iframe>', rows._repr_html_())[1])
    assert rows[-1]["name"] in page and "<script" in page

    loaded = hexcast.load(tmp_path / "p.hxp")
    with pytest.warns(hexcast.HexcastWarning, match="below 90"):
        strict = hexcast.compare(loaded, x, model=mlp_file, min_sqnr=90, min_local_sqnr=90, csv=tmp_path / "rows.csv")
    assert not strict.passed and strict.first_bad == rows[0]["name"] and (tmp_path / "rows.csv").exists()
    with pytest.raises(hexcast.InputError, match="give model="):
        hexcast.compare(loaded)
    with pytest.raises(ZeroDivisionError):
        hexcast.compare(program, metric=lambda *_: 1 / 0)


# Training


def pytorch_losses(model, batches, optimizer):
    losses = []
    for x, labels in batches:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


@pytest.fixture
def batches():
    """The program's batch is 4."""
    return [(torch.randn(rows, 8), torch.randint(3, (rows,))) for rows in (4, 10, 4, 1)]


def test_training_follows_pytorch_on_batches_of_any_size(mlp, mlp_file, batches, tmp_path):
    model = copy.deepcopy(mlp)
    expected = pytorch_losses(model, batches * 3, torch.optim.AdamW(model.parameters(), lr=0.01))
    program, seen = hexcast.compile(mlp_file, train="*", loss="cross-entropy"), []
    losses = hexcast.train(program, iter(batches), epochs=2, lr=0.01)
    dicts = ({"input": x.numpy(), "label": labels.int()} for x, labels in batches)
    output = tmp_path / "weights.safetensors"
    losses += hexcast.train(program, dicts, lr=0.01, target="label", output=output, on_step=lambda n, _: seen.append(n))
    assert losses == pytest.approx(expected, rel=1e-4) and seen == [9, 10, 11, 12]
    assert_close({k: torch.from_numpy(v) for k, v in program.state_dict().items()}, dict(model.state_dict()))

    program.save(tmp_path / "p.hxp")
    assert_close(hexcast.load(tmp_path / "p.hxp")(batches[0][0]), model(batches[0][0]))
    assert_close(hexcast.load(tmp_path / "p.hxp", weights=output)(batches[0][0]), model(batches[0][0]))


def test_training_options_are_the_commands(mlp_file, tmp_path):
    x, labels = torch.randn(22, 8), torch.randint(3, (22,))
    np.savez(tmp_path / "data.npz", input=x, target=labels)
    program = hexcast.compile(mlp_file, train="2.*", loss="cross-entropy", output=tmp_path / "p.hxp")
    options = {"optimizer": "sgd", "lr": 0.1, "momentum": 0.8, "weight_decay": 0.1, "clip": 0.5, "accumulate": 2}
    options |= {"warmup": 2, "schedule": "cosine", "epochs": 2}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    harness.hexcast(
        "train", tmp_path / "p.hxp", "--data", tmp_path / "data.npz", "-o", tmp_path / "w", "--no-shuffle", *flags
    )
    assert len(hexcast.train(program, list(zip(x.split(4), labels.split(4), strict=True)), **options)) == 6
    assert_close(program.state_dict(), harness.load_tensors(tmp_path / "w"))


def test_bad_training_data_keeps_the_steps_before_it(mlp_file, batches):
    program, (x, labels) = hexcast.compile(mlp_file, train="*", loss="cross-entropy"), batches[0]
    twin = program.clone()
    hexcast.train(twin, (x, labels))
    with pytest.raises(hexcast.InputError, match="label 7"):
        hexcast.train(program, [(x, labels), (torch.cat([x, x]), torch.cat([labels, labels * 0 + 7]))])
    assert_close(program.state_dict(), twin.state_dict(), rtol=0, atol=0)
    for data, message in [([x], "no target"), ([(x[:3], labels)], "number of rows"), (iter([]), "no batches")]:
        with pytest.raises(hexcast.InputError, match=message):
            hexcast.train(program, data)
    with pytest.warns(hexcast.HexcastWarning, match="ends early"):
        assert len(hexcast.train(program, iter(batches), steps=9)) == 4
    assert len(hexcast.train(program, batches, steps=9)) == 9


# Custom ops


def mix(x, others, scale=2.0, *, mode="add"):
    total = x * scale + (sum(others) if mode == "add" else -sum(others))
    return total, total.sum(-1)


mix_op = torch.library.custom_op(
    "package_test::mix",
    mix,
    mutates_args=(),
    schema='(Tensor x, Tensor[] others, float scale=2.0, *, str mode="add") -> (Tensor, Tensor)',
)
mix_op.register_fake(mix)


def mixer(x, y):
    first, _ = mix_op(x, [y, x], mode="subtract")
    return mix_op(first[:, :2], [y[:, 1:]], 0.5)


def test_a_function_becomes_a_body_for_each_call(tmp_path):
    x, y = torch.randn(2, 4, 3)
    rows = ({0: torch.export.Dim.AUTO},) * 2
    shapes = {"x": (2, 3), "y": (2, 3)}
    program = hexcast.compile(mixer, (x, y), dynamic_shapes=rows, shape=shapes, input=(x, y), define_op={mix_op: mix})
    program.save(tmp_path / "p.hxp")
    assert_close(hexcast.load(tmp_path / "p.hxp")(x[:2], y[:2]), mixer(x[:2], y[:2]))
    assert hexcast.compare(program, (x, y)).first_bad is None


@needs_emulator
def test_a_body_runs_on_the_npu():
    x, y = torch.randn(2, 4, 3)
    program = hexcast.compile(
        mixer, (x, y), define_op={torch.ops.package_test.mix: mix}, soc="SM8650", require_npu=True
    )
    assert_close(program(x, y), mixer(x, y), rtol=0, atol=0.02)


def test_a_function_that_does_not_export_becomes_a_kernel(tmp_path):
    def through_numpy(x, others, scale, *, mode):
        return [torch.from_numpy(r) for r in mix(x.numpy(), [other.numpy() for other in others], scale, mode=mode)]

    x, y = torch.randn(2, 4, 3)
    with pytest.warns(hexcast.HexcastWarning, match="runs in Python"):
        program = hexcast.compile(mixer, (x, y), define_op={"package_test::mix": through_numpy}, output=tmp_path / "p")
    assert_close(program(x, y), mixer(x, y))
    assert_close(hexcast.load(tmp_path / "p", define_op={mix_op: through_numpy})(x, y), mixer(x, y))
    with pytest.raises(hexcast.Error, match="package_test::mix"):
        hexcast.load(tmp_path / "p")

    def call_again(*_, **__):
        return program(x, y)

    for kernel, failure, message in [
        (lambda *_, **__: 1 / 0, ZeroDivisionError, "division"),
        (lambda x, *_, **__: x, hexcast.InputError, "gives 1 tensors, but the op has 2"),
        (lambda x, *_, **__: (x, x), hexcast.InputError, "result 1 of the kernel"),
        (call_again, hexcast.InputError, "inside its own call"),
    ]:
        program = hexcast.load(tmp_path / "p", plugin={mix_op: kernel})
        with pytest.raises(failure, match=message):
            program(x, y)

    code = """
import sys, numpy as np, hexcast
def mix(x, others, scale=2.0, *, mode="add"):
    total = x * scale + (sum(others) if mode == "add" else -sum(others))
    return total, total.sum(-1)
program = hexcast.load(sys.argv[1], plugin={"package_test::mix": mix})
assert program(np.full((4, 3), 5), np.ones((4, 3)))[1].tolist() == [6] * 4 and "torch" not in sys.modules
"""
    python(code, tmp_path / "p")


@torch.library.custom_op("package_test::bump", mutates_args=["counts"])
def bump(x: torch.Tensor, counts: torch.Tensor) -> None:
    counts += x


def bumper(x):
    counts = x * 2
    bump(x, counts)
    return counts + 1


def test_a_kernel_may_write_its_arguments():
    def kernel(x, counts):
        counts += x

    x = torch.randn(3)
    assert_close(hexcast.compile(bumper, x, plugin={torch.ops.package_test.bump: kernel})(x), bumper(x))


def test_a_c_plugin_by_its_path(tmp_path):
    source = """
#include "hexcast/plugin.h"
static hx_status bump(void *user, const hx_op_call *call, hx_error *error) {
    *(float *)call->outputs[0] += *(const float *)call->inputs[0];
    return HX_OK;
}
static const hx_op_kernel kernel = {.op = "package_test::bump", .run = bump, .writes = "counts"};
const hx_plugin hexcast_plugin = {HX_PLUGIN_VERSION, &kernel, 1};
"""
    library = tmp_path / "bump.so"
    command = ["cc", "-shared", "-fPIC", "-I", harness.ROOT / "include", "-o", library, "-xc", "-"]
    subprocess.run(command, input=source, text=True, check=True)
    x = torch.randn(1)
    hexcast.compile(bumper, x, plugin=library, output=tmp_path / "p.hxp")
    assert_close(hexcast.load(tmp_path / "p.hxp", plugin=[library])(x), bumper(x))

"""Files and models that cannot be compiled get one message, which names the cause and the fix."""

import io
import json
import random
import shutil
import zipfile

import pytest
import safetensors.torch
import torch
from torch import nn

from harness import ROOT, Case, hexcast, hexcast_error, hexcast_json

VERSIONS = ROOT / "tests" / "cases" / "torch_versions"


def refusal(model):
    program = model.with_suffix(".hxp")
    message = hexcast_error("compile", model, "-o", program)["message"]
    assert not program.exists()
    return message


def saved(tmp_path, module, *inputs):
    torch.export.save(torch.export.export(module, inputs), tmp_path / "model.pt2")
    return tmp_path / "model.pt2"


@pytest.fixture
def case(tmp_path):
    return Case(shutil.copytree(VERSIONS / "torch_2.13", tmp_path / "case"))


def repack(model, edit=lambda name, data: data, method=zipfile.ZIP_STORED):
    """Rewrites each entry, without alignment. An entry that `edit` makes None is left out."""
    with zipfile.ZipFile(io.BytesIO(model.read_bytes())) as old, zipfile.ZipFile(model, "w", method) as new:
        for name in old.namelist():
            if (data := edit(name, old.read(name))) is not None:
                new.writestr(name, data)


def replacing(old, new):
    return lambda name, data: data.replace(old, new) if name.endswith(".json") else data


FOREIGN = {
    "a TorchScript file": lambda path: torch.jit.script(nn.Linear(2, 2)).save(path),
    "a state dict": lambda path: torch.save(nn.Linear(2, 2).state_dict(), path),
    "a pickle": lambda path: torch.save({}, path, _use_new_zipfile_serialization=False),
    "a safetensors file": lambda path: safetensors.torch.save_file({"w": torch.ones(2)}, path),
    "an empty file": lambda path: path.write_bytes(b""),
    "a file of some other kind": lambda path: path.write_text("hello"),
}


@pytest.mark.parametrize("kind", FOREIGN)
def test_foreign_file(tmp_path, kind):
    FOREIGN[kind](tmp_path / "model.pt2")
    message = refusal(tmp_path / "model.pt2")
    assert f"this is {kind}" in message
    assert "torch.export.export(" in message
    assert "torch.export.save(" in message


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_repacked_archive(case, method, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    repack(case.model, method=method)
    case.check()


def test_archive_that_macos_compressed(case):
    with zipfile.ZipFile(case.model, "a") as archive:
        archive.writestr("__MACOSX/model/models/._model.json", b"\0\5\26\7")
    case.check()


def test_out_with_several_results_is_not_taken_for_unused(tmp_path):
    class WritesRows(nn.Module):
        def forward(self, x):
            rows, indices = torch.zeros(4, 3), torch.zeros(3, dtype=torch.long)
            torch.max(x, 1, out=(rows[0], indices))
            torch.sort(x[0], out=(rows[1], indices))
            torch.aminmax(x, dim=1, out=(rows[2], rows[3]))
            return rows

    assert "3 nodes cannot be compiled" in refusal(saved(tmp_path, WritesRows(), torch.randn(3, 3)))


def test_cuda_tag_is_no_obstacle(case):
    repack(case.model, replacing(b'"type": "cpu", "index": null', b'"type": "cuda", "index": 0'))
    case.check()


def test_lstm_state_that_older_releases_declare_with_an_extra_axis(export):
    def add_axis(name, data):
        if not name.endswith("model.json"):
            return data
        program = json.loads(data)
        graph = program["graph_module"]["graph"]
        for output in graph["outputs"][1:]:
            for key in ("sizes", "strides"):
                graph["tensor_values"][output["as_tensor"]["name"]][key].insert(1, {"as_int": 1})
        return json.dumps(program)

    case = export(nn.LSTM(3, 4), (torch.randn(2, 5, 3),))
    repack(case.model, add_axis)
    case.check()


def test_sample_is_read_as_data(case, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    sample = io.BytesIO()
    torch.save(((Trap(),), {}), sample)
    for contents in (sample.getvalue(), b"", b"no zip"):
        repack(case.model, lambda name, data, new=contents: new if "sample_inputs" in name else data)
        assert not case.check()["verified"]
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda name, data: None if name.endswith("weight_0") else data, "lacks weight_0"),
        (lambda name, data: data[:-4] if name.endswith("weight_0") else data, "conv.weight reaches beyond its data"),
        (lambda name, data: data[:500] if name.endswith("model.json") else data, "JSON breaks off"),
        (replacing(b'"major": 8', b'"major": 9'), "update hexcast"),
        (replacing(b'"name": "padding"', b'"name": "novelty"'), "its argument 'novelty' is not supported"),
        (replacing(b'"padding", "arg": {"as_ints": [1, 1]', b'"padding", "arg": {"as_ints": [1, 2]'), "file declares"),
    ],
)
def test_damaged_archive(case, edit, words):
    repack(case.model, edit)
    assert words in refusal(case.model)


@pytest.mark.parametrize("release", ["torch_2.5", "torch_2.13"])
def test_truncated_archive(tmp_path, release):
    whole = (VERSIONS / release / "model.pt2").read_bytes()
    for size in [*random.Random(0).sample(range(4, len(whole)), 8), len(whole) - 1]:
        (tmp_path / "model.pt2").write_bytes(whole[:size])
        assert "truncated" in refusal(tmp_path / "model.pt2")


def test_flipped_bit_in_a_weight(case):
    whole = bytearray(case.model.read_bytes())
    with zipfile.ZipFile(case.model) as archive:
        whole[whole.index(archive.read("model/data/weights/weight_0")) + 40] ^= 1
    case.model.write_bytes(whole)
    assert "weight_0 fails its checksum" in refusal(case.model)


@torch.library.custom_op("tests::mystery", mutates_args=())
def mystery(x: torch.Tensor) -> torch.Tensor:
    return x + 1


mystery.register_fake(torch.empty_like)


def test_all_unsupported_ops_are_listed_with_their_lines(tmp_path):
    class Exotic(nn.Module):
        def forward(self, x):
            first = mystery(mystery(x)).relu()
            second = torch.fft.rfft(first).prod().real
            return second, torch.poisson(first)

    model = saved(tmp_path, Exotic(), torch.randn(4))
    message = refusal(model)
    line = Exotic.forward.__code__.co_firstlineno
    assert "tests.mystery.default" in message
    assert "node mystery and 1 more" in message
    assert f"test_import_errors.py:{line + 1}: first = mystery(mystery(x)).relu()" in message
    assert "aten.prod.default: this op is not supported for complex tensors" in message
    assert "aten.poisson.default: this distribution" in message
    assert f"test_import_errors.py:{line + 3}" in message
    assert "aten.relu" not in message
    assert "tests.mystery.default" in json.dumps(hexcast_json("inspect", model)["unsupported"])


class Selects(nn.Module):
    def forward(self, x):
        return x[x > 0].median() + x.unique().sum()


class Cuts(nn.Module):
    def forward(self, x):
        return torch.ones(x.argmax().item()).sum()


class Loops(nn.Module):
    def forward(self, x):
        return torch.while_loop(lambda y: y.sum() < 10, lambda y: (y.abs() + 1,), (x,))


@pytest.mark.parametrize(
    ("module", "words"),
    [
        (Selects(), ["2 nodes", "aten.median", "unique", "torch.where", "x[x > 0]"]),
        (Cuts(), ["aten.ones", "depends on the data", "torch.ones(x.argmax().item())"]),
        (Loops(), ["while_loop", "counter", "test_import_errors.py"]),
    ],
    ids=["selection", "size", "loop"],
)
def test_refusal_gives_the_usual_rewrite(tmp_path, module, words):
    message = refusal(saved(tmp_path, module, torch.randn(4)))
    assert all(word in message for word in words), message


def test_meta_export(tmp_path):
    model = saved(tmp_path, nn.Linear(4, 4, device="meta"), torch.randn(4, device="meta"))
    assert "the weight weight has no data: the model was exported on the meta device" in refusal(model)


def test_unused_input_gets_a_warning(export):
    case = export(lambda x, y: x + 1, (torch.randn(2), torch.randn(2)))
    done = hexcast("compile", case.model, "-o", case.program)
    assert "never reads its input 'x_1'" in done.stdout + done.stderr

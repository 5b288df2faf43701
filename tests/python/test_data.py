"""How DATA is read and batched, seen through programs that hand their inputs back."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from harness import BUILD, HEXCAST, export_case, hexcast, hexcast_error, hexcast_json, load_tensors, run_program


class Echo(torch.nn.Module):
    def forward(self, x):
        return x.clone()


class Mixed(torch.nn.Module):
    def forward(self, x, ids, scale, ignored):
        return x * scale, ids.clone(), scale + 1


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.full((1,), 100.0))

    def forward(self, x):
        self.total.add_(x)
        return self.total.clone()


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    def build(module, *args):
        case = export_case(tmp_path_factory.mktemp("case"), module, args)
        case.compile("--no-verify")
        return case.program

    return build


@pytest.fixture(scope="module")
def echo(compiled):
    return compiled(Echo(), torch.zeros(4, 3))


@pytest.fixture(scope="module")
def mixed(compiled):
    return compiled(Mixed(), torch.zeros(2, 3), torch.zeros(2, dtype=torch.int32), torch.ones(()), torch.zeros(7))


@pytest.fixture(scope="module")
def counter(compiled):
    return compiled(Counter(), torch.zeros(1))


def ramp(*shape, dtype=np.float32):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


def saved(path, **tensors):
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(tensors, path)
    return path


@pytest.mark.parametrize(
    ("shape", "calls"), [((4, 3), 1), ((12, 3), 3), ((9, 3), 3), ((1, 3), 1), ((5, 4, 3), 5), ((1, 4, 3), 1)]
)
def test_results_are_joined_as_the_inputs_were(echo, tmp_path, shape, calls):
    data, result = saved(tmp_path / "in.safetensors", x=ramp(*shape)), tmp_path / "out.safetensors"
    report = hexcast_json("run", echo, "--input", data, "-o", result)
    assert (report["calls"], report["outputs"][0]["shape"]) == (calls, list(shape))
    np.testing.assert_array_equal(load_tensors(result)["output_0"], ramp(*shape), strict=True)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f8", ">f8", "<f2", "i1", "<i8", ">u2", "<u4", "<u8"])
def test_npy_in_any_type_and_order(echo, tmp_path, dtype, order):
    np.save(tmp_path / "x.npy", np.asarray(ramp(5, 4, 3, dtype=dtype), order=order))
    np.testing.assert_array_equal(run_program(echo, tmp_path / "x.npy")["output_0"], ramp(5, 4, 3), strict=True)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_with_other_arrays_beside_the_input(echo, tmp_path, save):
    save(tmp_path / "d.npz", names=np.array(["a", "b"]), x=np.asfortranarray(ramp(6, 3, dtype="f8")), target=ramp(6))
    np.testing.assert_array_equal(run_program(echo, tmp_path / "d.npz")["output_0"], ramp(6, 3))


def test_npz_names_keep_their_folder(mixed, tmp_path):
    np.savez(tmp_path / "d.npz", **{"old/x": ramp(2, 3), "old/ids": ramp(2), "old/scale": np.float32(1)})
    assert "'old/x'" in hexcast_error("run", mixed, "--input", tmp_path / "d.npz")["message"]


def test_a_lone_tensor_fits_a_lone_input(echo, tmp_path):
    save_file({"données": ramp(4, 3)}, tmp_path / "d.safetensors", metadata={"format": "pt"})
    np.testing.assert_array_equal(run_program(echo, tmp_path / "d.safetensors")["output_0"], ramp(4, 3))


def test_a_folder_is_read_in_name_order_without_its_strays(echo, tmp_path):
    folder, rows = tmp_path / "l'été 2", ramp(14, 3)
    saved(folder / "b" / "deep.SAFETENSORS", x=rows[4:7])
    np.save(folder / "a.npy", rows[:4])
    np.savez(folder / "c.npz", x=rows[7:])
    for stray in ("notes.txt", ".DS_Store", "._a.npy"):
        (folder / stray).write_text("stray")
    (folder / "b" / "loop").symlink_to(folder)
    np.testing.assert_array_equal(run_program(echo, folder)["output_0"], rows)


def test_several_inputs_with_a_short_last_batch(mixed, tmp_path):
    x, ids, scale = ramp(5, 3), ramp(5, dtype=np.int64), np.float32([1, 2, 3])
    data, result = saved(tmp_path / "in.safetensors", x=x, ids=ids, scale=scale), tmp_path / "out.safetensors"
    hexcast("run", mixed, "--input", data, "-o", result)
    outputs = load_tensors(result)
    np.testing.assert_array_equal(outputs["output_0"], x * scale.repeat(2)[:5, None])
    np.testing.assert_array_equal(outputs["output_1"], ids.astype(np.int32), strict=True)
    np.testing.assert_array_equal(outputs["output_2"], scale + 1)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"x": ramp(2, 4)}, ["'x'", "[2,4]", "[2,3]"]),
        ({"x": ramp(3)}, ["lacks the batch axis"]),
        ({"x": ramp(0, 3)}, ["'x' is empty"]),
        ({"x": ramp(4, 3)}, ["different numbers of samples", "[4,3]"]),
        ({"x": ramp(1, 3)}, ["different numbers of samples", "[1,3]"]),
        ({"ids": None, "idz": ramp(2)}, ["no tensor named 'ids'", "'idz'"]),
        ({"ids": np.float32([1, 2.5])}, ["'ids'", "2.5", "int32"]),
        ({"ids": np.int64([1, 2**31])}, ["'ids'", "int32"]),
        ({"x": np.full((2, 3), 1e300)}, ["'x'", "1e+300", "float32"]),
        ({"x": ramp(2, 3, dtype=np.complex64)}, ["'x'", "complex"]),
    ],
)
def test_data_that_does_not_fit_is_refused_by_name(mixed, tmp_path, changes, words):
    tensors = {"x": ramp(2, 3), "ids": ramp(2), "scale": np.float32(1)} | changes
    np.savez(tmp_path / "d.npz", **{name: value for name, value in tensors.items() if value is not None})
    error = hexcast_error("run", mixed, "--input", tmp_path / "d.npz")
    assert error["code"] == "bad_input"
    assert [word for word in ["d.npz", *words] if word not in error["message"]] == []


@pytest.mark.parametrize("name", ["d.safetensors", "d.npy", "d.npz"])
@pytest.mark.parametrize("kept", [20, -5])
def test_a_truncated_file_says_so(echo, tmp_path, name, kept):
    saved(tmp_path / "d.safetensors", x=ramp(4, 3))
    np.save(tmp_path / "d.npy", ramp(4, 3))
    np.savez(tmp_path / "d.npz", ramp(4, 3))
    path = tmp_path / name
    path.write_bytes(path.read_bytes()[:kept])
    message = hexcast_error("run", echo, "--input", path)["message"]
    assert name in message and "truncated" in message


def test_files_and_folders_that_hold_no_data(echo, tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "empty.npy").touch()
    (tmp_path / "table.csv").write_text("1,2,3\n" * 4)
    torch.save(torch.zeros(4, 3), tmp_path / "x.pt")
    causes = {
        "folder": "holds no",
        "empty.npy": "is empty",
        "table.csv": "save_file",
        "x.pt": "torch.save",
        "absent": "No such file",
    }
    for name, cause in causes.items():
        message = hexcast_error("run", echo, "--input", tmp_path / name)["message"]
        assert name in message and cause in message


def test_a_corrupt_npz_is_noticed(echo, tmp_path):
    np.savez(tmp_path / "d.npz", np.ones((4, 3), np.float32))
    (tmp_path / "d.npz").write_bytes((tmp_path / "d.npz").read_bytes().replace(b"\x80\x3f", b"\x80\x40"))
    assert "checksum" in hexcast_error("run", echo, "--input", tmp_path / "d.npz")["message"]


def test_an_earlier_result_is_not_taken_for_data(echo, tmp_path):
    command = ["run", echo, "--input", saved(tmp_path / "x.safetensors", x=ramp(4, 3)).parent]
    hexcast(*command, "-o", tmp_path / "out.safetensors")
    assert "among the data" in hexcast_error(*command, "-o", tmp_path / "out.safetensors", status=2)["message"]


def test_unscaled_bytes_get_a_warning(echo, tmp_path):
    np.save(tmp_path / "x.npy", ramp(4, 3, dtype=np.uint8))
    assert "without any scaling" in hexcast("run", echo, "--input", tmp_path / "x.npy").stderr


def test_state_runs_through_a_file_and_is_reset_between_files(counter, tmp_path):
    saved(tmp_path / "data" / "1.safetensors", x=np.float32([1, 2, 3]))
    saved(tmp_path / "data" / "2.safetensors", x=np.float32([10, 20]))
    state = tmp_path / "state.safetensors"
    assert run_program(counter, tmp_path / "data", "--state-out", state)["output_0"].tolist() == [
        101,
        103,
        106,
        110,
        130,
    ]
    assert load_tensors(state)["total"].tolist() == [130]

    resumed = run_program(counter, tmp_path / "data", "--state-in", state, "--state-out", state)
    assert resumed["output_0"].tolist() == [131, 133, 136, 140, 160]
    assert load_tensors(state)["total"].tolist() == [160]


@pytest.mark.parametrize(
    ("state", "cause"), [({"sum": ramp(1)}, "called sum; it has total"), ({"total": ramp(2)}, "[2]")]
)
def test_state_that_does_not_fit(counter, tmp_path, state, cause):
    data, state_file = saved(tmp_path / "x.safetensors", x=ramp(1)), saved(tmp_path / "s.safetensors", **state)
    message = hexcast_error("run", counter, "--input", data, "--state-in", state_file)["message"]
    assert "s.safetensors" in message and cause in message


def test_changed_inputs_are_written_on_request(export):
    case = export(lambda x: x.add_(1) * 2, (torch.zeros(3),))
    case.compile()
    assert set(case.run()) == {"output_0"}
    assert case.run("--updated-inputs")["x_0"].tolist() == [1, 1, 1]


def test_the_method_is_chosen_by_exact_shape(export, tmp_path):
    one, four = export(lambda x: x + 1, (torch.zeros(1, 3),)), export(lambda x: x + 4, (torch.zeros(4, 3),))
    program, data = tmp_path / "both.hxp", tmp_path / "x.npy"
    hexcast("compile", f"one={one.model}", f"four={four.model}", "-o", program)
    for rows in (1, 4):
        np.save(data, ramp(rows, 3))
        np.testing.assert_array_equal(run_program(program, data)["output_0"], ramp(rows, 3) + rows)
    np.testing.assert_array_equal(run_program(program, data, "--method", "one")["output_0"], ramp(4, 3) + 1)

    np.save(data, ramp(8, 3))
    assert "--method" in hexcast_error("run", program, "--input", data, status=2)["message"]
    np.save(data, ramp(8, 2))
    assert "four('x_0' float32[4,3])" in hexcast_error("run", program, "--input", data)["message"]


def test_the_runner_gives_the_same_file_and_declines_npz(echo, tmp_path):
    data, runner = saved(tmp_path / "x.safetensors", x=ramp(7, 3)), BUILD / "hexcast-run"
    hexcast("run", echo, "--input", data, "-o", tmp_path / "a")
    hexcast("run", echo, "--input", data, "-o", tmp_path / "b", binary=runner)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    np.savez(tmp_path / "x.npz", ramp(4, 3))
    assert hexcast_error("run", echo, "--input", tmp_path / "x.npz", binary=runner)["code"] == "unsupported"


def peak_megabytes(*arguments):
    """Measured from a small parent, since a child's peak starts at its parent's."""
    script = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdout=s.DEVNULL);"
    script += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    return int(subprocess.check_output([sys.executable, "-S", "-c", script, HEXCAST, *arguments])) / 1024


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_memory_does_not_grow_with_the_number_of_samples(compiled, tmp_path, save):
    program, data = compiled(Echo(), torch.zeros(1, 1000)), tmp_path / "data"
    with data.open("wb") as file:
        save(file, np.arange(25_000, dtype=np.float32).repeat(1000).reshape(-1, 1000))
    assert peak_megabytes("run", program, "--input", data, "-o", tmp_path / "out") < 40
    np.testing.assert_array_equal(load_tensors(tmp_path / "out")["output_0"][:, -1], np.arange(25_000))
    data.unlink()
    (tmp_path / "out").unlink()

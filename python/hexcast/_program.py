"""Compiled programs, called like the modules that they came from."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NoReturn, Self

import numpy as np

from hexcast import _c, _generation, _options
from hexcast._calls import invoke
from hexcast._errors import Error, InputError, bad_argument
from hexcast._files import HeldFile, StrPath, check_output, copy_file, is_pte, read_tensors
from hexcast._kernels import CustomOps, Plugins
from hexcast._options import Repeated
from hexcast._padding import least_padded
from hexcast._session import Loaded, LoadOptions, Session, Signature
from hexcast._sources import Sources, describe_file
from hexcast._tensors import TensorInfo, from_buffer, new_buffer


def _is_debug_file(path: Path) -> bool:
    return path.is_file() and np.fromfile(path, np.uint8, 8).tobytes() == b"\x89HXD\r\n\x1a\n"


class AccuracyError(Error):
    """An output scored less than `min_sqnr` or its default. `program` is the compiled program, to use or debug."""

    program: Program

    def __reduce__(self) -> tuple[type[AccuracyError], tuple[str, str]]:
        return AccuracyError, (str(self), self.code)  # a program cannot cross to another process


class Method:
    """One of a program's methods. Call it as the program is called."""

    def __init__(self, program: Program, signature: Signature) -> None:
        self._program, self._signature = program, signature
        self.name: str = signature.name
        self.inputs: tuple[TensorInfo, ...] = signature.inputs
        self.outputs: tuple[TensorInfo, ...] = signature.outputs

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._program._open().call(self._signature, args, kwargs)

    def read_image(self, path: StrPath, input: str | None = None) -> np.ndarray:
        """An image file, prepared by the program's image options for the input of that name, or else the first.

        For an input of four axes, the first has length 1.
        """
        names = [tensor.name for tensor in self.inputs]
        if not names or (input is not None and input not in names):
            raise bad_argument(f"{self.name} has no input {input!r}: it takes {names}")
        index, program = names.index(input) if input else 0, self._program._open().loaded.handle
        tensor, info = self.inputs[index], _c.lib.hx_program_method(program.pointer, self._signature.index).contents
        image = new_buffer(tensor)
        image = image[:1].copy() if image.ndim == 4 else image
        arguments = (info.inputs[index], _options.c_text("the path", path), None)
        invoke(_c.lib.hx_image_load, program.pointer, *arguments, image.ctypes.data, image.nbytes)
        return np.asarray(from_buffer(image, tensor))

    def __repr__(self) -> str:
        return f"<hexcast.Method {self._signature}>"


class Program:
    """A compiled program with one copy of its state, as `compile` and `load` give it.

    Threads may share it, and then take turns. It is freed with its last reference, or by `close`.
    """

    def __init__(
        self, file: HeldFile, options: LoadOptions, report: dict[str, Any] | None = None, sources: Sources | None = None
    ) -> None:
        self._file: HeldFile | None = file
        debug_file = Path(f"{file.path}.debug")
        self._debug_file = HeldFile(debug_file) if _is_debug_file(debug_file) else None
        self._options, self._report, self._sources = options, report, sources
        self._session: Session | None = None
        self._weight_files: tuple[Path, ...] = ()  # weight files loaded later; a saved copy is as private as they are
        self._lock = threading.Lock()

    def _path(self) -> Path:
        if (file := self._file) is None:
            raise bad_argument("the program is closed")
        return file.path

    def _open(self) -> Session:
        """Returns the session, loading the program on first use. A host can compile programs that it cannot load."""
        session = self._session
        if session and session.process == os.getpid():
            return session
        with self._lock:
            if not self._session:
                self._session = Session(Loaded(self._path(), self._options))
            elif self._session.process != os.getpid():
                self._session = self._session.after_fork(self._path())
            return self._session

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the method that the arguments fit. Results are torch tensors if any argument is, and else arrays."""
        session = self._open()
        candidates = session.loaded.candidates
        if len(candidates) == 1:
            return session.call(candidates[0], args, kwargs)
        fits, reasons = [], ""
        for signature in candidates:
            try:
                fits.append((signature, *signature.bind(args, kwargs)))
            except InputError as error:
                reasons += f"\n  {signature}: {error}"
        if not fits:
            raise InputError(f"the arguments fit none of the program's methods:{reasons}")
        fits = [fits[i] for i in least_padded([(signature.padding, given) for signature, given, _ in fits])]
        if len(fits) > 1:
            names = [signature.name for signature, *_ in fits]
            raise bad_argument(f"the arguments fit the methods {names}: choose one, as in program.{names[0]}(...)")
        return session.run(*fits[0])

    def generate(
        self,
        prompt: _generation.Prompt | None = None,
        *,
        input: Any = None,
        chat: bool = False,
        system: str | None = None,
        on_text: _generation.OnText | None = None,
        **options: Any,
    ) -> _generation.Generation:
        """Continues or answers a text, replies to a list of messages, or transcribes the recording `input`.

        `options` are the flags of `hexcast generate` that choose tokens, such as `max_tokens` and `temperature`.
        `on_text(text)` is called after each token, and stops the text by returning False.
        """
        return _generation.generate(self._open(), prompt, input, chat, system, on_text, options)

    def stream(self, prompt: _generation.Prompt | None = None, **options: Any) -> Iterator[str]:
        """Like `generate`, but yields the text in pieces as it is written."""
        return _generation.stream(lambda on_text: self.generate(prompt, on_text=on_text, **options))

    @property
    def methods(self) -> dict[str, Method]:
        """By name. Each is also an attribute, as in `program.decode(token)`."""
        return {name: Method(self, signature) for name, signature in self._open().loaded.signatures.items()}

    def _method_names(self) -> list[str]:
        return [method["name"] for method in self.report["methods"]]

    def __getattr__(self, name: str) -> Method:
        # Tools such as IPython probe for attributes, and that should not load the program.
        may_exist = name[:1] != "_" and self._file and (self._session or name in self._method_names())
        if may_exist and (signature := self._open().loaded.signatures.get(name)):
            return Method(self, signature)
        raise AttributeError(f"the program has no method or attribute called {name!r}")

    @property
    def report(self) -> dict[str, Any]:
        """What `hexcast compile --json` prints, such as `sqnr_db`, `npu_mac_share` and `cpu_nodes`."""
        if self._report is None:
            self._report = describe_file(self._path(), self._options.qnn_dir, self._options.soc)
        return self._report

    @property
    def classes(self) -> list[str]:
        """A classifier's class names, in the order of its scores. It is empty if the program has none."""
        size, program = ctypes.c_size_t(), self._open().loaded.handle
        address = _c.lib.hx_program_attachment(program.pointer, b"classes.txt", size)
        return list(map(_c.decode, ctypes.string_at(address, size.value).splitlines())) if address else []

    @property
    def engine(self) -> str:
        """Where the program runs: "cpu", "emulator" or "device"."""
        return _c.decode(_c.lib.hx_engine_name(self._open().loaded.engine))

    def save(self, path: StrPath) -> None:
        """Writes the program, whole or not at all, with its trainable parameters as they are now."""
        source = self._path()
        if Path(path).suffix == (".hxp" if is_pte(source) else ".pte"):
            raise bad_argument(f"save does not convert between .hxp and .pte: compile with output={os.fspath(path)!r}")
        check_output(path, self._sources.paths() if self._sources else [])
        debug_file, debug_copy = self._debug_file and self._debug_file.path, Path(f"{os.fspath(path)}.debug")
        if debug_file and debug_copy.exists() and not _is_debug_file(debug_copy):
            raise bad_argument(
                f"the program's debug file would replace {debug_copy}: move that, or choose another path"
            )
        if self._session and self._session.has_own_weights:
            self._open().save_program(source, path, [source, *self._weight_files])
        else:
            copy_file(source, Path(path), [source])
        if debug_file:
            copy_file(debug_file, debug_copy, [debug_file, Path(path)])
        elif _is_debug_file(debug_copy):
            debug_copy.unlink()

    def state_dict(self) -> dict[str, np.ndarray]:
        """A copy of the state and the trainable parameters, under PyTorch's names."""
        return self._open().get_variables()

    def load_state_dict(self, values: Mapping[str, Any] | StrPath, strict: bool = True) -> None:
        """Sets state and trainable parameters from a dict or a safetensors file. Unknown names raise only if
        `strict`."""
        if not isinstance(values, Mapping):
            self._weight_files += (Path(values).absolute(),)
            values = read_tensors(values, checks=not self._options.skip_data_check)
        self._open().set_variables(values, strict)

    def set_seed(self, seed: int) -> None:
        """Starts the model's random numbers again, from this seed. It is 0 at first."""
        self._open().set_seed(seed)

    def reset_state(self) -> None:
        """Returns the state to its saved values, and starts the random numbers again. Trained parameters stay."""
        self._open().reset_state()

    def clone(self) -> Program:
        """A program that shares this one's constants, starts from a copy of its state, and runs beside it.

        It draws random numbers of its own. After the same `set_seed`, the same clones draw the same ones again.
        """
        session, twin = self._open().clone(), object.__new__(Program)
        vars(twin).update(vars(self), _session=session, _lock=threading.Lock())
        return twin

    def close(self) -> None:
        """Frees the program now, or when the calls under way have ended."""
        with self._lock:
            self._file = self._debug_file = self._session = self._sources = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __copy__(self) -> Program:
        return self.clone()

    def __deepcopy__(self, _memo: object) -> Program:
        return self.clone()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a program cannot be pickled: save it, and load it in the other process")

    def __repr__(self) -> str:
        if self._file is None:
            return "<hexcast.Program, closed>"
        report = self.report
        chips = ", ".join(report.get("socs", [])) or report.get("soc") or "the CPU"
        facts = [f"{report.get('precision', report['kind'])} for {chips}"]
        if report.get("soc") and "precision" in report:
            facts.append(f"{report['npu_mac_share']:.1%} of MACs on the NPU, CPU nodes: {len(report['cpu_nodes'])}")
        if report.get("sqnr_db") is not None:
            kl = report.get("kl_divergence")
            score = f"{report['sqnr_db']:.1f} dB" if kl is None else f"KL divergence {kl:.3g}"
            facts.append(f"{score} on the {report['verified_on'].replace('cpu', 'CPU')}")
        return f"<hexcast.Program {', '.join(self._method_names())}: {'; '.join(facts)}>"


def load(
    path: StrPath,
    *,
    weights: Mapping[str, Any] | StrPath | None = None,
    threads: int | None = None,
    qnn: StrPath | None = None,
    check_data: bool = False,
    skip_data_check: bool = False,
    skip_input_check: bool = False,
    power: Literal["burst", "sustained", "balanced", "saver", "system"] | None = None,
    soc: str | None = None,
    plugin: Plugins = None,
    op_package: Repeated | None = None,
    define_op: Mapping[Any, Any] | None = None,
) -> Program:
    """Loads a program, or an ExecuTorch .pte. The keywords are the flags of `hexcast run`.

    `plugin` also takes a mapping from custom ops to functions of NumPy arrays, and `define_op` one to functions of
    torch tensors: those that `compile` could not export. `check_data` has no effect: the check is made by default.
    """
    keywords = {
        "threads": threads,
        "power": power,
        "soc": soc,
        "skip_data_check": skip_data_check,
        "skip_input_check": skip_input_check,
    }
    config = _options.Config("run", [path], keywords)
    if define_op:
        from hexcast import _export  # noqa: F401 (its kernels need PyTorch)
    functions = {op: function for op, function in (define_op or {}).items() if callable(function)}
    options = LoadOptions(
        CustomOps(plugin, op_package, functions),
        _options.qnn_folder(qnn),
        config.count("threads"),
        config.is_on("skip-data-check"),
        config.is_on("skip-input-check"),
        _c.lib.hx_config_power(config.pointer),
        config.value("soc"),
    )
    program = Program(HeldFile(path), options)
    program._open()
    if weights is not None:
        program.load_state_dict(weights)
    return program

"""The C API as ctypes sees it, under the headers' own names. A test has the C compiler check every line."""

import ctypes
import sys
from collections.abc import Sequence
from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_bool,
    c_char,
    c_char_p,
    c_double,
    c_float,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from enum import IntEnum
from pathlib import Path
from typing import Any

HX_MAX_RANK = 8
HX_PLUGIN_VERSION = 1

HX_OK = 0
HX_CANCELLED = 12

HX_LOG_WARNING = 1
HX_LOG_INFO = 2

HX_TENSOR_UNUSED = 1
HX_TENSOR_UPDATED_INPUT = 2
HX_TENSOR_TRAINABLE = 4
HX_TENSOR_BOUNDED = 16

HX_ENGINE_CPU = 0
HX_ENGINE_EMULATOR = 1

# Each enum is named after the prefix of its members in C: HX_ARG.INT is HX_ARG_INT.
HX_ARG = IntEnum("HX_ARG", "NONE TENSOR BOOL INT FLOAT STRING DTYPE LIST", start=0)
HX_BATCH = IntEnum("HX_BATCH", "NONE POOLED INDEPENDENT", start=0)
HX_CHAT = IntEnum("HX_CHAT", "SYSTEM USER ASSISTANT", start=0)
HX_LOSS = IntEnum("HX_LOSS", "MSE CROSS_ENTROPY MODEL")

c_enum = ctypes.c_uint


def _struct(name: str, /, **members: Any) -> Any:
    """Declares a C struct. A struct declared without members is opaque."""
    return type(name, (Structure,), {"_fields_": list(members.items())} if members else {})


hx_program = _struct("hx_program")
hx_session = _struct("hx_session")
hx_trainer = _struct("hx_trainer")
hx_report = _struct("hx_report")
hx_scratch = _struct("hx_scratch")
hx_image_options = _struct("hx_image_options")
hx_config = _struct("hx_config")
hx_generator = _struct("hx_generator")
hx_tokenizer = _struct("hx_tokenizer")
hx_recording = _struct("hx_recording")

hx_error = _struct("hx_error", code=c_enum, message=c_char * 8192)
hx_strings = _struct("hx_strings", items=POINTER(c_char_p), count=c_size_t)
hx_tensor_info = _struct(
    "hx_tensor_info",
    name=c_char_p,
    alias=c_char_p,
    dtype=c_enum,
    rank=c_int,
    dims=c_int64 * HX_MAX_RANK,
    bytes=c_size_t,
    flags=c_uint32,
    bounded_axis=c_int,
    scale=c_float,
    zero_point=c_int32,
)
_error = POINTER(hx_error)
_info = POINTER(hx_tensor_info)

log_fn = CFUNCTYPE(None, c_void_p, c_enum, c_char_p)
progress_fn = CFUNCTYPE(c_bool, c_void_p, c_char_p, c_uint64, c_uint64)
hx_host = _struct(
    "hx_host",
    size=c_size_t,
    user=c_void_p,
    allocate=CFUNCTYPE(c_void_p, c_void_p, c_size_t, c_size_t),
    release=CFUNCTYPE(None, c_void_p, c_void_p),
    log=log_fn,
    progress=progress_fn,
)

hx_op_arg = _struct("hx_op_arg")
_args = POINTER(POINTER(hx_op_arg))
hx_op_arg._fields_ = [
    ("name", c_char_p),
    ("kind", c_enum),
    ("integer", c_int64),
    ("real", c_double),
    ("text", c_char_p),
    ("items", _args),
    ("item_count", c_size_t),
]
hx_op_call = _struct(
    "hx_op_call",
    op=c_char_p,
    args=_args,
    arg_count=c_size_t,
    input_count=c_size_t,
    output_count=c_size_t,
    input_info=POINTER(_info),
    output_info=POINTER(_info),
    inputs=POINTER(c_void_p),
    outputs=POINTER(c_void_p),
)
kernel_fn = CFUNCTYPE(c_enum, c_void_p, POINTER(hx_op_call), _error)
hx_op_kernel = _struct("hx_op_kernel", op=c_char_p, run=kernel_fn, user=c_void_p, writes=c_char_p)
hx_plugin = _struct("hx_plugin", version=c_int, kernels=POINTER(hx_op_kernel), kernel_count=c_size_t)
hx_custom_ops = _struct(
    "hx_custom_ops",
    size=c_size_t,
    plugins=POINTER(POINTER(hx_plugin)),
    plugin_count=c_size_t,
    libraries=hx_strings,
    op_packages=hx_strings,
)

hx_load_options = _struct(
    "hx_load_options",
    size=c_size_t,
    host=POINTER(hx_host),
    qnn_dir=c_char_p,
    check_data=c_bool,
    custom_ops=POINTER(hx_custom_ops),
    skip_data_check=c_bool,
    skip_input_check=c_bool,
    soc=c_char_p,
)
hx_method_info = _struct(
    "hx_method_info",
    name=c_char_p,
    input_count=c_size_t,
    output_count=c_size_t,
    inputs=POINTER(_info),
    outputs=POINTER(_info),
    input_tree=c_char_p,
    output_tree=c_char_p,
)
hx_padding = _struct(
    "hx_padding",
    length=c_int64,
    family=c_size_t,
    input_axes=POINTER(c_uint32),
    output_axes=POINTER(c_uint32),
    values=POINTER(c_double),
)
hx_session_options = _struct("hx_session_options", size=c_size_t, threads=c_int)
hx_input = _struct("hx_input", data=c_void_p, bytes=c_size_t)
hx_output = _struct("hx_output", data=c_void_p, bytes=c_size_t, length=c_int64)

hx_batch_axis = _struct("hx_batch_axis", axis=c_int, outer=c_int64)
hx_batch = _struct(
    "hx_batch",
    kind=c_enum,
    rows=c_int64,
    inputs=POINTER(hx_batch_axis),
    outputs=POINTER(hx_batch_axis),
    carries_state=c_bool,
    reason=c_char_p,
)
hx_train_options = _struct(
    "hx_train_options",
    size=c_size_t,
    optimizer=c_enum,
    learning_rate=c_double,
    weight_decay=c_double,
    momentum=c_double,
    max_gradient_norm=c_double,
    warmup_steps=c_int64,
    cosine_steps=c_int64,
    seed=c_uint64,
)

hx_inspect_options = _struct(
    "hx_inspect_options",
    size=c_size_t,
    host=POINTER(hx_host),
    graph_text=c_bool,
    qnn_dir=c_char_p,
    shapes=hx_strings,
    op_bodies=hx_strings,
    custom_ops=POINTER(hx_custom_ops),
    calls_of=c_char_p,
    soc=c_char_p,
)

text_fn = CFUNCTYPE(c_bool, c_void_p, POINTER(c_char), c_size_t)
read_samples_fn = CFUNCTYPE(c_enum, c_void_p, POINTER(c_float), c_size_t, POINTER(c_size_t), _error)
hx_chat_message = _struct("hx_chat_message", role=c_enum, text=c_char_p, bytes=c_size_t)
hx_generate_options = _struct(
    "hx_generate_options",
    size=c_size_t,
    max_tokens=c_int,
    top_k=c_int,
    temperature=c_double,
    top_p=c_double,
    min_p=c_double,
    repetition_penalty=c_double,
    seed=c_int,
    translates=c_bool,
    language=c_char_p,
    on_text=text_fn,
    user=c_void_p,
)
hx_generation = _struct(
    "hx_generation",
    text=POINTER(c_char),
    text_bytes=c_size_t,
    tokens=POINTER(c_int32),
    prompt_tokens=POINTER(c_int32),
    token_count=c_size_t,
    prompt_token_count=c_size_t,
    stop=c_enum,
    language=c_char_p,
    dropped_messages=c_size_t,
    prefilled=c_size_t,
    decoded=c_size_t,
    prefill_ms=c_double,
    decode_ms=c_double,
)
_generator, _recording = POINTER(hx_generator), POINTER(hx_recording)
_generating = (POINTER(hx_generate_options), POINTER(POINTER(hx_generation)), _error)

metric_fn = CFUNCTYPE(c_double, c_void_p, _info, POINTER(c_float), POINTER(c_float))

_program, _session, _trainer, _report, _config = map(
    POINTER, (hx_program, hx_session, hx_trainer, hx_report, hx_config)
)

# The result's type, then the arguments'.
FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "hx_version": (c_char_p,),
    "hx_status_name": (c_char_p, c_enum),
    "hx_dtype_name": (c_char_p, c_enum),
    "hx_engine_name": (c_char_p, c_enum),
    "hx_program_load_file": (c_enum, c_char_p, POINTER(hx_load_options), POINTER(_program), _error),
    "hx_program_destroy": (None, _program),
    "hx_program_attachment": (c_void_p, _program, c_char_p, POINTER(c_size_t)),
    "hx_program_engine": (c_enum, _program),
    "hx_program_set_power": (c_enum, _program, c_enum, _error),
    "hx_program_method": (POINTER(hx_method_info), _program, c_size_t),
    "hx_program_variable": (_info, _program, c_size_t),
    "hx_session_create": (c_enum, _program, POINTER(hx_session_options), POINTER(_session), _error),
    "hx_session_destroy": (None, _session),
    "hx_session_run": (c_enum, _session, c_size_t, POINTER(hx_input), c_size_t, POINTER(hx_output), c_size_t, _error),
    "hx_session_run_padded": (
        c_enum,
        _session,
        c_size_t,
        c_int64,
        POINTER(hx_input),
        c_size_t,
        POINTER(hx_output),
        c_size_t,
        _error,
    ),
    "hx_program_padding": (POINTER(hx_padding), _program, c_size_t),
    "hx_session_set_seed": (None, _session, c_uint64),
    "hx_session_reset_state": (None, _session),
    "hx_session_get_variable": (c_enum, _session, c_char_p, c_void_p, c_size_t, _error),
    "hx_session_set_variable": (c_enum, _session, c_char_p, c_void_p, c_size_t, _error),
    "hx_trainer_create": (c_enum, _session, POINTER(hx_train_options), POINTER(_trainer), _error),
    "hx_trainer_destroy": (None, _trainer),
    "hx_trainer_loss": (c_enum, _trainer),
    "hx_trainer_input": (_info, _trainer, c_size_t),
    "hx_trainer_batch": (POINTER(hx_batch), _trainer),
    "hx_trainer_backward": (c_enum, _trainer, POINTER(hx_input), c_size_t, c_int64, POINTER(c_double), _error),
    "hx_trainer_step": (c_enum, _trainer, POINTER(c_double), _error),
    "hx_trainer_step_count": (c_int64, _trainer),
    "hx_trainer_state": (_info, _trainer, c_size_t, POINTER(c_void_p)),
    "hx_generator_create": (c_enum, _session, POINTER(_generator), _error),
    "hx_generator_destroy": (None, _generator),
    "hx_generator_reset": (None, _generator),
    "hx_generator_sample_rate": (c_int, _generator),
    "hx_generate": (c_enum, _generator, c_char_p, c_size_t, *_generating),
    "hx_generate_chat": (c_enum, _generator, POINTER(hx_chat_message), c_size_t, *_generating),
    "hx_transcribe": (c_enum, _generator, read_samples_fn, c_void_p, *_generating),
    "hx_stop_name": (c_char_p, c_enum),
    "hx_tokenizer_create": (c_enum, c_void_p, c_size_t, POINTER(hx_host), POINTER(POINTER(hx_tokenizer)), _error),
    "hx_tokenizer_destroy": (None, POINTER(hx_tokenizer)),
    "hx_recording_open": (c_enum, c_char_p, c_int, POINTER(hx_host), POINTER(_recording), _error),
    "hx_recording_read": (c_enum, _recording, POINTER(c_float), c_size_t, POINTER(c_size_t), _error),
    "hx_recording_close": (None, _recording),
    "hx_image_load": (c_enum, _program, _info, c_char_p, POINTER(hx_image_options), c_void_p, c_size_t, _error),
    "hx_extract": (c_enum, POINTER(hx_host), c_char_p, c_char_p, c_char_p, _error),
    "hx_inspect": (c_enum, c_char_p, POINTER(hx_inspect_options), POINTER(_report), _error),
    "hx_config_create": (c_enum, POINTER(hx_host), c_char_p, hx_strings, hx_strings, POINTER(_config), _error),
    "hx_config_destroy": (None, _config),
    "hx_config_option": (c_char_p, _config, c_size_t, POINTER(c_char_p)),
    "hx_config_class_count": (c_enum, _config, POINTER(c_size_t), _error),
    "hx_config_power": (c_enum, _config),
    "hx_config_train_options": (POINTER(hx_train_options), _config),
    "hx_config_generate_options": (POINTER(hx_generate_options), _config),
    "hx_config_compile": (c_enum, _config, POINTER(hx_custom_ops), POINTER(_report), _error),
    "hx_config_compare": (c_enum, _config, POINTER(hx_custom_ops), metric_fn, POINTER(_report), _error),
    "hx_find_qnn_wheel": (c_bool, hx_strings, c_char_p, c_size_t),
    "hx_check_output": (c_enum, POINTER(hx_host), c_char_p, hx_strings, _error),
    "hx_check_tensor_file": (c_enum, POINTER(hx_host), c_char_p, _error),
    "hx_save_bytes": (c_enum, c_char_p, c_void_p, c_size_t, hx_strings, _error),
    "hx_session_save_variables": (c_enum, _session, c_char_p, hx_strings, _error),
    "hx_session_save_program": (c_enum, _session, c_char_p, c_char_p, hx_strings, _error),
    "hx_scratch_create": (c_enum, POINTER(hx_host), c_char_p, POINTER(POINTER(hx_scratch)), _error),
    "hx_scratch_path": (c_char_p, POINTER(hx_scratch)),
    "hx_scratch_destroy": (None, POINTER(hx_scratch)),
    "hx_report_json": (c_char_p, _report),
    "hx_report_destroy": (None, _report),
}


def _find_library() -> Path:
    """Finds the shared library: inside an installed package, or in build/ of a source tree."""
    folders = [*map(Path, sys.modules["hexcast"].__path__), Path(__file__).resolve().parent.parent.parent / "build"]
    for folder in folders:
        if (path := folder.absolute() / "libhexcast-compiler.so").exists():
            return path
    raise ImportError("hexcast's C library is missing: install the package with pip, or in a source tree run `make`")


LIBRARY_PATH = _find_library()
lib = ctypes.CDLL(str(LIBRARY_PATH))
for _name, (_result, *_arguments) in FUNCTIONS.items():
    getattr(lib, _name).restype = _result
    getattr(lib, _name).argtypes = _arguments


def sized(struct: Any, /, **members: Any) -> Any:
    """An options struct, which starts with its own size. It keeps alive whatever its members point to."""
    return struct(size=ctypes.sizeof(struct), **members)


def string_list(items: Sequence[bytes]) -> Any:
    return hx_strings((c_char_p * len(items))(*items), len(items))


def decode(text: bytes | None) -> str:
    return (text or b"").decode(errors="replace")

"""Has the C compiler hold the Python package's declarations to the public headers."""

import ctypes
import inspect
import re
import subprocess
from enum import EnumMeta

import pytest

import harness
import hexcast
from hexcast import _c

SIMPLE_TYPES = {
    None: "void",
    ctypes.c_bool: "bool",
    ctypes.c_char: "char",
    ctypes.c_char_p: "char *",
    ctypes.c_double: "double",
    ctypes.c_float: "float",
    ctypes.c_int: "int",
    ctypes.c_int64: "int64_t",
    ctypes.c_uint: "unsigned",
    ctypes.c_uint64: "uint64_t",
    ctypes.c_void_p: "void *",
}

# ctypes knows no const, so the headers are read without it.
PRELUDE = """
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#define const
#include "hexcast/config.h"
#include "hexcast/files.h"
#include "hexcast/padding.h"
#include "hexcast/recording.h"
#define SAME(a, b) _Static_assert(__builtin_types_compatible_p(__typeof__(a), b), #a)
#define EQUAL(a, b) _Static_assert((a) == (b), #a)
"""


def function_type(result, arguments):
    return f"__typeof__({spelled(result)}({', '.join(map(spelled, arguments)) or 'void'}))"


def spelled(kind):
    if kind in SIMPLE_TYPES:
        return SIMPLE_TYPES[kind]
    if issubclass(kind, ctypes.Structure):
        return kind.__name__
    if issubclass(kind, ctypes.Array):
        return f"__typeof__({spelled(kind._type_)}[{kind._length_}])"
    if issubclass(kind, ctypes._CFuncPtr):
        return f"{function_type(kind._restype_, kind._argtypes_)} *"
    return f"{spelled(kind._type_)} *"


def struct_checks(struct):
    name = struct.__name__
    yield f"EQUAL(sizeof({name}), {ctypes.sizeof(struct)});"
    for member, kind in struct._fields_:
        yield f"EQUAL(offsetof({name}, {member}), {getattr(struct, member).offset});"
        yield f"SAME((({name} *)0)->{member}, {spelled(kind)});"
    # A member that hides in padding is caught as one without an initializer.
    values = ["{0}" if issubclass(kind, ctypes.Array | ctypes.Structure) else "0" for _, kind in struct._fields_]
    yield f"{name} all_of_{name} = {{{', '.join(values)}}};"


def all_checks():
    for name, value in vars(_c).items():
        if isinstance(value, EnumMeta):
            yield from (f"EQUAL({name}_{member.name}, {member.value});" for member in value)
        elif name.startswith("HX_"):
            yield f"EQUAL({name}, {value});"
        elif hasattr(value, "_fields_"):
            yield from struct_checks(value)
    for name, (result, *arguments) in _c.FUNCTIONS.items():
        yield f"SAME({name}, {function_type(result, arguments)});"


def complaints_about(checks):
    command = ["cc", "-fsyntax-only", "-Werror=missing-field-initializers", "-I", harness.ROOT / "include", "-xc", "-"]
    done = subprocess.run(command, input=PRELUDE + "\n".join(checks), capture_output=True, text=True, check=False)
    return done.stderr if done.returncode else ""


def test_declarations_match_the_headers():
    assert complaints_about(all_checks()) == ""


@pytest.mark.parametrize(
    "members",
    [
        {"size": ctypes.c_size_t, "threads": ctypes.c_float},
        {"threads": ctypes.c_int, "size": ctypes.c_size_t},
        {"size": ctypes.c_size_t},
    ],
)
def test_a_wrong_struct_is_noticed(members):
    assert "hx_session_options" in complaints_about(struct_checks(_c._struct("hx_session_options", **members)))


def test_every_compile_flag_is_a_keyword():
    flags = set(re.findall(r"^ +(?:-\w, )?--([\w-]+)", harness.hexcast("compile", "--help").stdout, re.MULTILINE))
    assert {"soc", "output", "threads"} <= flags
    keywords = {name.replace("_", "-") for name in inspect.signature(hexcast.compile).parameters}
    assert flags - keywords == {"calib", "help", "json"} and "calibration" in keywords

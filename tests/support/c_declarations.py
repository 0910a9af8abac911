"""Compares ctypes declarations with a C header by asking the C++ compiler what the header declares.

Both sides describe a type as text: ``i4`` and ``f8`` for numbers, ``*i4`` for a pointer, ``[3]i8`` for an
array, a struct by its C name, and a function as its result and arguments.
"""

import ctypes
import re
import shutil
import subprocess

import pytest

PREAMBLE = r"""
#include <cstddef>
#include <iostream>
#include <string>
#include <type_traits>

template <class T> struct Type {
    static std::string text() {
        if constexpr (std::is_same_v<T, char>) return "char";
        else if constexpr (std::is_floating_point_v<T>) return "f" + std::to_string(sizeof(T));
        else if constexpr (std::is_unsigned_v<T>) return "u" + std::to_string(sizeof(T));
        else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) return "i" + std::to_string(sizeof(T));
        else return "opaque";
    }
};
template <class T> std::string text() { return Type<std::remove_cv_t<T>>::text(); }
template <class T> struct Type<T*> {
    static std::string text() { return "*" + ::text<T>(); }
};
template <class T, size_t N> struct Type<T[N]> {
    static std::string text() { return "[" + std::to_string(N) + "]" + ::text<T>(); }
};
template <class R, class... A> struct Type<R(A...)> {
    static std::string text() { return "(" + (::text<R>() + ... + ("," + ::text<A>())) + ")"; }
};
"""
ANY_POINTER = "*?"  # c_void_p, which stands for any pointer.


def mismatches(folder, source, includes, functions, structs, constants):
    """Return a line for each declaration that differs between C and Python.

    Args:
        folder: Where to compile. Headers in it hide those in ``includes``.
        source: The ``#include`` lines.
        includes: Folders with headers.
        functions: C name -> (result type, argument types).
        structs: C name -> ctypes.Structure.
        constants: C name -> value.
    """
    c_names = {struct.__name__: name for name, struct in structs.items()}
    expected = {name: str(int(value)) for name, value in constants.items()}
    for name, (result, arguments) in functions.items():
        expected[f"text<decltype({name})>()"] = describe_function(result, arguments, c_names)
    for name, struct in structs.items():
        expected[f"sizeof({name})"] = str(ctypes.sizeof(struct))
        for field, ctype in struct._fields_:
            expected[f"offsetof({name}, {field})"] = str(getattr(struct, field).offset)
            expected[f"text<decltype({name}::{field})>()"] = describe(ctype, c_names)
        # This compiles only with one name for each field, so none can hide in the padding.
        names = ", ".join(f"f{index}" for index in range(len(struct._fields_)))
        source += f"""
            template <> struct Type<{name}> {{ static std::string text() {{ return "{name}"; }} }};
            void count_fields({name}& all) {{ auto& [{names}] = all; }}
        """
    found = evaluate(folder, source, includes, expected)
    return [
        f"{expression}: {c} in C, {python} in Python"
        for (expression, python), c in zip(expected.items(), found, strict=True)
        if not agree(python, c)
    ]


def describe(ctype, c_names):
    if issubclass(ctype, ctypes.Structure):
        return c_names[ctype.__name__]
    if issubclass(ctype, ctypes.Array):
        return f"[{ctype._length_}]{describe(ctype._type_, c_names)}"
    if issubclass(ctype, ctypes._Pointer):
        return "*" + describe(ctype._type_, c_names)
    if issubclass(ctype, ctypes._CFuncPtr):
        return "*" + describe_function(ctype._restype_, ctype._argtypes_, c_names)
    code = ctype._type_
    number = "f" if code in "fd" else "i" if code in "bhilq" else "u"
    return {"P": ANY_POINTER, "z": "*char", "c": "char"}.get(code, f"{number}{ctypes.sizeof(ctype)}")


def describe_function(result, arguments, c_names):
    types = ["opaque" if ctype is None else describe(ctype, c_names) for ctype in (result, *arguments)]
    return f"({','.join(types)})"


def agree(python, c):
    return re.fullmatch(re.escape(python).replace(re.escape(ANY_POINTER), r"\*+\w+"), c) is not None


def evaluate(folder, source, includes, expressions):
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    prints = "".join(f'std::cout << {expression} << "\\n";\n' for expression in expressions)
    (folder / "main.cpp").write_text(f"{PREAMBLE}\n{source}\nint main() {{\n{prints}}}\n")
    command = [
        "c++",
        "-std=c++17",
        "-w",
        *(f"-I{path}" for path in (folder, *includes)),
        "main.cpp",
        "-o",
        "main",
    ]
    compiler = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert compiler.returncode == 0, compiler.stderr
    return subprocess.check_output([folder / "main"], text=True).splitlines()

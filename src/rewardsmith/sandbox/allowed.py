"""What a program may use. The parent's static check and the child both read it."""

MODULES = (
    "numpy",
    "numpy.linalg",
    "numpy.typing",
    "numpy.fft",
    "numpy.polynomial",
    "math",
    "typing",
    "collections",
    "collections.abc",
    "dataclasses",
    "enum",
    "functools",
    "itertools",
    "__future__",
)
LOADED_LATE = ("numpy.ma", "numpy.rec", "unicodedata", "heapq")
"""Imported on first use by NumPy's functions, the compiler or the modules above."""

BARRED_BUILTINS = frozenset(
    {"open", "input", "eval", "exec", "compile", "breakpoint", "help", "exit", "quit"}
    | {"globals", "locals", "vars", "setattr", "delattr"}
)
BARRED_IN_NUMPY = frozenset(
    {"save", "savez", "savez_compressed", "savetxt", "load", "loadtxt", "genfromtxt", "fromfile", "fromregex"}
    | {"memmap", "open_memmap", "npyio", "format", "DataSource", "ctypeslib", "f2py", "testing", "test"}
    | {"core", "as_strided"}
)
BARRED_ATTRIBUTES = frozenset(
    {"tofile", "ctypes", "sys", "os", "builtins", "gi_frame", "cr_frame", "ag_frame", "tb_frame"}
)
OUTSIDE = "A reward may only compute from its arguments: no files, network or other programs."

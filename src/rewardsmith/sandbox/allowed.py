"""The modules, built-ins and function names that a reward program may use. The parent and the child both read this."""

ADAPTERS = "rewardsmith.sandbox.adapters"
EUREKA_FUNCTION = "compute_reward"
"""Eureka's form, whose parameters are named after the fields."""
ISAAC_LAB_METHOD = "_get_rewards"
"""IsaacLabEureka's form, which reads the fields from `self`."""
BY_NAME = (EUREKA_FUNCTION, ISAAC_LAB_METHOD)
"""How those functions' names begin. They may go on, as in `compute_reward_v2` and `_get_rewards_eureka`."""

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
    ADAPTERS,
)
ON_REQUEST = {
    "torch": ("torch", "torch.linalg", "torch.special", "torch.nn", "torch.nn.functional"),
    "scipy": ("scipy", "scipy.special", "scipy.spatial", "scipy.spatial.distance", "scipy.spatial.transform"),
}
"""These are slow to import, so a child imports one only if its program uses it."""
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
BARRED_IN_TORCH = frozenset(
    {"save", "load", "from_file", "hub", "ops", "classes", "utils", "distributed", "multiprocessing", "package"}
    | {"set_default_dtype", "set_default_device", "set_default_tensor_type", "set_num_threads"}
)
BARRED_ATTRIBUTES = frozenset(
    {"tofile", "ctypes", "sys", "os", "builtins", "gi_frame", "cr_frame", "ag_frame", "tb_frame"}
)
OUTSIDE = "A reward may only compute from its arguments: no files, network or other programs."

"""Error messages for a broken task, which point at the line of the user's file that is at fault."""

import ast
from collections.abc import Iterable, Mapping, Sequence
from traceback import walk_tb
from typing import Any

import gymnasium

from rewardsmith.errors import SetupError, nearest

_DETAIL_CHARS = 500
BATCHED = (
    "It is given many states at once: the first axis of each field is the batch. Use [:, 0] for [0], "
    "axis=1 in norms and sums, and & or | for `and` or `or`."
)


class TaskFault(SetupError):
    """Something is wrong with the Task's argument, or the field, that `about` names.

    With `entry`, `about` is a key of `fields` or `requirements`, and the message already names it.
    """

    def __init__(self, message: str, about: str = "", *, field: bool = False, entry: bool = False) -> None:
        super().__init__(f"The field {about!r} {message}" if field else message)
        self.about, self.field = about, field or entry
        self.frames: list[tuple[str, int]] = []
        """The files and lines of a traceback in another interpreter."""


def resets_itself(read_through: str) -> TaskFault:
    """`read_through` names what the task reads that no longer shows the episode's last state."""
    return TaskFault(
        f"The environment's step() resets it when an episode ends, so {read_through} then shows the next episode's "
        "first state, and the last one cannot be scored. Leave the reset to the caller. Or call self.reset() for it, "
        "and return the last observation in info['final_obs'] and the last info in info['final_info'].",
        "env",
    )


def interface_fault(details: Mapping[str, Any]) -> TaskFault:
    """From the details of an `EnvInterfaceError` that `EnvDriver` raised."""
    if details["what"] == "reset":
        return resets_itself(details["found"])
    if details["what"] == "mask":
        return TaskFault(
            f"The action mask {details['name']} is {details['found']}. It must hold one flag for each of the "
            f"{details['wanted']} choices: 1 or True if it is allowed, and 0 or False if not.",
            "env",
        )
    if details["what"] == "tensors":
        return TaskFault(
            "rsl_rl needs torch tensors, and the vector environment gives NumPy arrays. Use train.learner=auto.",
            "vector_env",
        )
    if details["what"] == "gone":
        return needs_default(details["field"], details["key"])
    return old_interface(details["found"])


def needs_default(name: str, key: str) -> TaskFault:
    return TaskFault(
        f"reads info[{key!r}], which some steps leave out, and a zero there could pass for a real value. Report it at "
        f"every step, or give the value that its absence means, as in Field(info={key!r}, default=...).",
        name,
        field=True,
    )


def bad_flag(key: str, shown: str) -> TaskFault:
    return TaskFault(
        f"`success` reads info[{key!r}], which is {shown}. It must be True or False, or 1 or 0.", "success"
    )


def old_interface(lack: str) -> TaskFault:
    return TaskFault(
        f"The environment seems to have Gym's old interface: {lack}. Port it to Gymnasium, or wrap a gym.Env as "
        "shimmy.GymV21CompatibilityV0(env=...), or from Gym 0.26 on as GymV26CompatibilityV0 (pip install shimmy).",
        "env",
    )


def error_line(error: BaseException) -> str:
    """An exception as one short line, such as `KeyError: 'x'`."""
    return one_line(type(error).__name__, str(error))


def one_line(kind: str, text: str) -> str:
    text = " ".join(text.split()).rstrip(".")[:_DETAIL_CHARS]
    return f"{kind}: {text}" if text else kind


def unknown_id(env_id: str) -> str:
    hint = nearest(env_id, gymnasium.registry)
    return f"Gymnasium has no environment {env_id!r}. {hint} If a package registers it, write 'package:{env_id}'."


def explain(error: BaseException, name: str, files: Sequence[tuple[str, str]]) -> str:
    """One message for `error`. `files` holds the path and text of the user's files, the task's own first."""
    paths = {path for path, _ in files}
    own = [(path, line) for path, line in _frames(error) if path in paths]
    if isinstance(error, SyntaxError) and error.filename in paths:
        own, message = (
            [(error.filename, error.lineno or 1)],
            f"SyntaxError: {error.msg}. Fix the code there.",
        )
    elif isinstance(error, TaskFault):
        message = str(error)
        if not any(path in paths for path, _ in error.frames + _frames(error.__cause__)):
            own = _declared(error, files)[:1] or own
    elif isinstance(error, ModuleNotFoundError):
        message = f"{error_line(error)}. Install it, or put its source beside the task file."
        if _declared(TaskFault("", "python"), files):
            message = f"{error_line(error)}. If only the other interpreter has it, import it inside the `env` function."
    elif isinstance(error, SystemExit):
        message = "The code called exit. Put a script's own work under `if __name__ == '__main__':`."
    elif own:
        message = f"{error_line(error)}. Fix the code there."
    else:
        path, line = _frames(error)[-1]
        message = f"{error_line(error)} ({path}, line {line}). Check that the environment runs by itself."
    if not own:
        return f"{name}: {message}"
    path, line = own[-1]
    text = "".join(dict(files)[path].split("\n")[line - 1 : line]).strip()[:_DETAIL_CHARS]
    return f"{path}, line {line}: {message}\n    {text}"


def _frames(error: BaseException | None) -> list[tuple[str, int]]:
    """Outermost first, and on into the exception that caused it."""
    if error is None:
        return []
    frames = [(frame.f_code.co_filename, line) for frame, line in walk_tb(error.__traceback__)]
    return frames + (error.frames if isinstance(error, TaskFault) else []) + _frames(error.__cause__)


def _declared(fault: TaskFault, files: Iterable[tuple[str, str]]) -> list[tuple[str, int]]:
    """Where the field or the argument at fault is written, the likeliest place first."""
    found = []
    for order, (path, text) in enumerate(files):
        for node in ast.walk(ast.parse(text)):
            if fault.field and isinstance(node, ast.Dict):
                found += [
                    (_callee(value) not in ("Field", "Requirement"), order, path, value.lineno)
                    for key, value in zip(node.keys, node.values, strict=True)
                    if isinstance(key, ast.Constant) and key.value == fault.about
                ]
            elif isinstance(node, ast.Call) and _callee(node) == ("dict" if fault.field else "Task"):
                names = ("env", "vector_env") if fault.about == "env" else (fault.about,)
                found += [(False, order, path, k.lineno) for k in node.keywords if k.arg in names]
    return [(path, line) for *_, path, line in sorted(found)]


def _callee(node: ast.expr) -> str:
    return ast.unparse(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else ""

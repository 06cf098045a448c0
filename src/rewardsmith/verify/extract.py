"""Extracts one reward program from a model's whole reply or a plain file.

It splits the text into code blocks, and leaves out reasoning, demos and unused imports.
"""

import ast
import builtins
import keyword
import re
import textwrap
from dataclasses import dataclass

from rewardsmith.errors import RewardFault
from rewardsmith.sandbox.allowed import BY_NAME, MODULES
from rewardsmith.sandbox.source import MAX_CODE_CHARS, bound_names, imports, parse, replaced

_TAG = re.compile(r"(?<![`'\"])<(/?)(?:think|thinking|thought|reasoning)>", re.IGNORECASE)
# Looser than CommonMark: models indent fences freely, and put them on a line with prose or code.
_OPENING = re.compile(r"(?<![`~])(`{3,}+|~{3,}+)[ \t]*+([\w+#.-]*+)[^`~]*+$")
_WRAPPER = re.compile(r"^[ \t]*</?(?:code|answer|python)>[ \t]*$", re.MULTILINE)
_PROSE = re.compile(r"(?![\s)\]}@'\"])(?![\w.]++(?:, \w++)*+ ?[-+*/]?[=(\[])\W*+(\w*)")
_MAX_PROSE_LINES = 200


@dataclass(frozen=True)
class Block:
    text: str
    language: str = ""
    closed: bool = True


def without_reasoning(reply: str) -> str:
    """The answer: the text after the last `</think>` or similar tag, up to any opening tag that is never closed."""
    start, end = 0, None
    for tag in _TAG.finditer(reply):
        before = reply[max(tag.start() - 200, 0) : tag.start()].rpartition("\n")[2]
        if "# " in before:
            continue
        if tag[1]:
            start, end = tag.end(), None
        elif end is None and not before.strip():
            end = tag.start()
    return reply[start:end]


def fenced(text: str) -> list[Block]:
    """The fenced blocks in order, without the indentation or quotation marks around them."""
    blocks, lines = [], iter(text.split("\n"))
    for line in lines:
        opening = _OPENING.search(line)
        if not opening:
            continue
        fence, language, before = opening[1], opening[2].lower(), line[: opening.start()]
        if any(map(str.isalpha, before)) and line[opening.end(2) :].strip():
            continue
        quoted, closed = before.lstrip().startswith(">"), False
        body: list[str] = []
        for inner in lines:
            code = re.sub(r"^\s*> ?", "", inner) if quoted else inner
            # A fence deeper than the opening one, between triple quotes, belongs to a docstring.
            if fence in code and _indent(code) > len(before) and "\n".join(body[-200:]).count('"""') % 2:
                body.append(code)
            elif closed := code.lstrip().startswith(fence):
                break
            elif closed := code.rstrip().endswith(fence) and "#" not in code:
                body.append(code.rstrip().rstrip(fence[0]))
                break
            else:
                body.append(code)
        blocks.append(Block(textwrap.dedent("\n".join(body)).strip("\n"), language, closed))
    return blocks


def unfenced(text: str) -> Block:
    """The text with its lines of prose blanked, so that the others keep their numbers."""
    lines = textwrap.dedent(_WRAPPER.sub("", text)).split("\n")
    for _ in range(_MAX_PROSE_LINES):
        try:
            parse("\n".join(lines))
            break
        except RewardFault as fault:
            line = min(fault.line or 0, len(lines))
        prose = _PROSE.match(lines[line - 1]) if line and lines[line - 1] else None
        if not prose or keyword.iskeyword(prose[1]):
            break
        lines[line - 1] = ""
    return Block("\n".join(lines))


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


MAX_REPLY_CHARS = 1_000_000
MAX_BLOCKS = 200
FORM = "def reward(state, action, next_state)"

_BY_NAME = "|".join(BY_NAME)
_OWN_FORM = re.compile(r"^(?:(?:async +)?def +reward\b|reward *= *lambda\b)", re.MULTILINE)
_REWARD = re.compile(f"{_OWN_FORM.pattern}|^def +(?:{_BY_NAME})", re.MULTILINE)
_FUNCTION = re.compile(r"^[ \t]*+def +\w+ *\(", re.MULTILINE)
_PYTHON = ("python", "py", "python3")
_PREDEFINED = {"np": "import numpy as np", "math": "import math", "torch": "import torch"}
_ENTRY_POINTS = re.compile(rf"reward|observation|(?:{_BY_NAME})\w*")
_COMPILERS = ("torch.jit.script", "jit.script", "script", "torch.compile")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)


class Unparsable(RewardFault):
    """A refusal for syntax. `code` is what its line refers to."""

    code = ""


def extract_code(reply: str) -> str:
    """The reply's program, able to stand alone. Raises RewardFault: `no_code` or `syntax`.

    >>> print(extract_code("Try:\\n```py\\ndef reward(s, a, n):\\n    return np.abs(n.x)\\n```"), end="")
    import numpy as np
    <BLANKLINE>
    def reward(s, a, n):
        return np.abs(n.x)
    """
    return standalone(find_code(reply))


def find_code(reply: str) -> str:
    """The program without its demonstration. A plain file's lines keep their numbers."""
    if len(reply) > MAX_REPLY_CHARS:
        raise RewardFault("syntax", f"The reply is longer than {MAX_REPLY_CHARS:,} characters. Shorten it.")
    text = reply.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    # A plain file may mention fences and tags in its strings.
    if _REWARD.search(text) and (tree := _tree(text)):
        return _without_needless(_without_demo(text, tree))
    answer = without_reasoning(text)
    blocks = fenced(answer)
    if len(blocks) > MAX_BLOCKS:
        raise RewardFault("syntax", f"The reply has more than {MAX_BLOCKS} code blocks. Give one.")
    if not any(_FUNCTION.search(b.text) or _REWARD.search(b.text) for b in blocks) and _FUNCTION.search(answer):
        blocks = [unfenced(answer)]
    main = _main_block(blocks)
    code = _without_demo(blocks[main].text, _parsed(blocks[main]))
    code = _with_support(code, [*reversed(blocks[:main]), *blocks[main + 1 :]])
    _parsed(Block(code))
    return _without_needless(code)


def standalone(code: str) -> str:
    """`code` with the imports that the sandbox lets it omit."""
    code = re.sub(r"\A\s*\n", "", code)
    tree = parse(code)
    free = _free(tree)
    missing = [line for name, line in _PREDEFINED.items() if name in free]
    hints = [getattr(node, part, None) for node in ast.walk(tree) for part in ("annotation", "returns")]
    futures = [node for node in tree.body if getattr(node, "module", None) == "__future__"]
    if not futures and any(_reads(hint) & (free - set(_PREDEFINED)) for hint in hints if hint):
        missing.insert(0, "from __future__ import annotations")
    if not missing:
        return code
    header = futures or tree.body[: ast.get_docstring(tree) is not None]
    lines, at = code.split("\n"), (header[-1].end_lineno or 0) if header else 0
    gap = [""] if lines[at].strip() else []
    return "\n".join([*lines[:at], *missing, *gap, *lines[at:]])


def _main_block(blocks: list[Block]) -> int:
    """The last version of `reward`; failing that, the block that best explains the refusal."""
    for fits in (
        lambda block: _OWN_FORM.search(block.text) and not _is_outline(block),
        lambda block: _REWARD.search(block.text) and not _is_outline(block),
        lambda block: _REWARD.search(block.text),
        lambda block: _FUNCTION.search(block.text),
        lambda block: block.language in _PYTHON and not _tree(block.text),
    ):
        for index in reversed(range(len(blocks))):
            if fits(blocks[index]):
                return index
    raise RewardFault("no_code", f"No reward function was found. Give `{FORM}` in a Python code block.")


def _is_outline(block: Block) -> bool:
    """Whether it only quotes the signature, or elides the body with `...`."""
    tree = _tree(block.text)
    if tree is None:
        return block.closed and "\n" not in block.text
    bodies = [n.body for n in tree.body if isinstance(n, ast.FunctionDef) and _REWARD.match(f"def {n.name}")]
    values = [node.value for body in bodies for node in body if isinstance(node, ast.Expr)]
    return any(isinstance(value, ast.Constant) and value.value is ... for value in values)


def _with_support(code: str, others: list[Block]) -> str:
    """Adds the blocks that define names which `code` lacks. The first of `others` to have one is used."""
    offers = []
    for block in others:
        if tree := _tree(block.text):
            text = _without_demo(block.text, tree, superseded="reward")
            if tree := _tree(text):
                offers.append((text.strip("\n"), _defined(tree.body), _free(tree)))
    tree = parse(code)
    have, needed = _defined(tree.body), _free(tree) | {"observation"}
    used: set[int] = set()
    while len(code) + sum(len(offers[i][0]) for i in used) <= MAX_CODE_CHARS:
        index = next((i for i, (_, names, _) in enumerate(offers) if names & (needed - have)), None)
        if index is None:
            break
        used.add(index)
        have, needed = have | offers[index][1], needed | offers[index][2]
    return "".join(offers[index][0] + "\n\n\n" for index in sorted(used, reverse=True)) + code


def _without_demo(code: str, tree: ast.Module, superseded: str = "") -> str:
    """Blanks a `__main__` section, trial calls and their set-up, and the imports that only those used."""
    dropped = [node for node in tree.body if _is_main_guard(node) or getattr(node, "name", None) == superseded]
    rest = [node for node in tree.body if node not in dropped]
    loose = [node for node in rest if not isinstance(node, _DEFINITIONS + _IMPORTS)]
    trials = [n for n in loose if _calls_entry(n)]
    if trials:
        needed = _needed([node for node in rest if node not in trials])
        dropped += [n for n in rest if n not in needed and not isinstance(n, _IMPORTS) and n is not _docstring(tree)]
    kept = set(tree.body) - set(dropped)
    idle = set().union(*map(_reads, dropped)) - set().union(*map(_reads, kept))
    dropped += [node for node in kept if isinstance(node, _IMPORTS) and bound_names(node) <= idle]
    shared = {number for node in kept - set(dropped) for number in _lines(node)}
    return _blanked(code, {number for node in dropped for number in _lines(node)} - shared)


def _without_needless(code: str) -> str:
    """Blanks torch's compilers, which read source files, and the unused imports of modules that the sandbox lacks."""
    edits: list[tuple[ast.stmt | ast.expr, str]] = []
    blank: set[int] = set()
    for node in ast.walk(parse(code)):
        for decorator in getattr(node, "decorator_list", ()):
            if ast.unparse(getattr(decorator, "func", decorator)) in _COMPILERS:
                blank |= set(range(decorator.lineno, decorator.end_lineno + 1))
        match node:
            case ast.Call(function, [ast.Name(name)]) if ast.unparse(function) == _COMPILERS[0]:
                edits.append((node, name))
    code = replaced(_blanked(code, blank), edits)
    tree = parse(code)
    used = _reads(tree) | {"*"}
    unused = {
        node
        for node in tree.body
        if isinstance(node, _IMPORTS)
        and not bound_names(node) & used
        and any(module not in MODULES for _, module, _ in imports(node))
    }
    shared = {number for node in set(tree.body) - unused for number in _lines(node)}
    return _blanked(code, {number for node in unused for number in _lines(node)} - shared)


def _blanked(code: str, numbers: set[int]) -> str:
    lines = ["" if number in numbers else line for number, line in enumerate(code.split("\n"), 1)]
    return "\n".join(lines).rstrip() + "\n"


def _needed(statements: list[ast.stmt]) -> set[ast.stmt]:
    """Those that define or fill in what the entry points read, directly or not."""
    makers: dict[str, list[ast.stmt]] = {}
    for node in statements:
        changed = _defined([node])
        if not isinstance(node, _DEFINITIONS):
            targets = [n for n in ast.walk(node) if isinstance(n, ast.Attribute | ast.Subscript)]
            filled = [n for n in targets if isinstance(n.ctx, ast.Store) or isinstance(node, ast.Expr | ast.For)]
            changed |= {n.value.id for n in filled if isinstance(n.value, ast.Name)} - set(_PREDEFINED)
        for name in changed:
            makers.setdefault(name, []).append(node)
    needed, names = set(), list(filter(_ENTRY_POINTS.fullmatch, makers))
    while names:
        for node in makers.pop(names.pop(), []):
            needed.add(node)
            names += _reads(node) - (bound_names(node) if isinstance(node, _DEFINITIONS) else set())
    return needed


def _calls_entry(statement: ast.stmt) -> bool:
    calls = [node.func for node in ast.walk(statement) if isinstance(node, ast.Call)]
    return any(isinstance(function, ast.Name) and _ENTRY_POINTS.fullmatch(function.id) for function in calls)


def _is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and "__name__" in _reads(node.test) and not node.orelse


def _docstring(tree: ast.Module) -> ast.stmt | None:
    return tree.body[0] if ast.get_docstring(tree) is not None else None


def _lines(node: ast.stmt) -> range:
    first = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
    return range(first, (node.end_lineno or first) + 1)


def _defined(statements: list[ast.stmt]) -> set[str]:
    return set().union(*({n.name} if isinstance(n, _DEFINITIONS) else bound_names(n) for n in statements))


def _reads(node: ast.AST) -> set[str]:
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}


def _free(tree: ast.Module) -> set[str]:
    """Names that are read where nothing defines them."""
    unbound = set().union(*(_reads(node) - bound_names(node) for node in tree.body))
    return unbound - _defined(tree.body) - set(vars(builtins))


def _tree(code: str) -> ast.Module | None:
    try:
        return parse(code)
    except RewardFault:
        return None


def _parsed(block: Block) -> ast.Module:
    try:
        return parse(block.text)
    except RewardFault as fault:
        note = "" if block.closed else " The code block never closes, so the reply was probably cut off."
        refusal = Unparsable(fault.cause, fault.message + note, fault.line)
        # Lone surrogates could not be stored.
        refusal.code = block.text[:MAX_CODE_CHARS].encode(errors="replace").decode().rstrip() + "\n"
        raise refusal from None

import ast
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rewardsmith.errors import RewardFault
from rewardsmith.verify.extract import extract_code

CODE = 'import numpy as np\n\ndef reward(s, a, n):\n    # θ\n    return {"v": np.abs(n.speed)}\n'
DRAFT = "```python\ndef reward(s, a, n):\n    return draft\n```\n"
quick = settings(derandomize=True, max_examples=300, deadline=None, database=None)
prose = st.lists(
    st.sampled_from(["Here it is:", "", "It's `reward`.", "## Notes", "- a **b**", "```\nr = 2·d\n```"])
).map("\n".join)


def fence(code):
    return f"```python\n{code}```\n"


@pytest.mark.slow
@quick
@given(
    before=prose,
    after=prose,
    thought=st.sampled_from(["", f"<think>{DRAFT}</think>\n", f"{DRAFT}</think>\n", DRAFT]),
    marks=st.sampled_from(["```", "````", "~~~"]),
    tag=st.sampled_from(["", "py", "Python", ' python title="r.py"']),
    margin=st.sampled_from(["", "   ", "        ", "\t", "> "]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    mark=st.sampled_from(["", "\ufeff"]),
)
def test_wrapping_never_changes_the_program(before, after, thought, marks, tag, margin, newline, mark):
    block = textwrap.indent(f"{marks}{tag}\n{CODE}{marks}\n", margin, lambda _: True)
    assert extract_code(mark + f"{thought}{before}\n{block}{after}".replace("\n", newline)) == CODE


PIECES = [
    "```",
    "```python",
    "~~~",
    "<think>",
    "</think>",
    "\n",
    "\n",
    "    ",
    "(",
    '"""',
    "\0",
    "\ud800",
    "\f",
]
PIECES += [CODE, "def reward(", "x = 1;", "reward(x)\n", "if __name__ == '__main__':", "\\", "import math"]


@pytest.mark.slow
@quick
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=5), max_size=12).map("".join))
def test_any_text_gives_a_program_or_a_refusal(reply):
    try:
        code = extract_code(reply)
    except RewardFault as fault:
        assert fault.cause in ("no_code", "syntax")
        assert fault.message.encode()
    else:
        assert ast.parse(code).body
        assert "\r" not in code


@pytest.mark.parametrize(
    "reply",
    [
        f"Sure! Here's the code:\n\n{CODE}\nIt's dense (and bounded).\n\n1. Train it\n- Tune it",
        f"Here: ```python\n{CODE.rstrip()}```\nDone.",
        f"```python\n{CODE}",
        f"<answer>\n{CODE}</answer>",
        textwrap.indent(CODE, "    "),
        fence(CODE) + fence("def reward(s, a, n):\n    ...\n    return tweak\n"),
        fence(CODE) + fence("def reward(s, a, n)\n"),
        fence(CODE) + "```bash\npip install numpy\n```",
        fence("import numpy as np\n" + CODE.partition("\n")[2] + "x = np.random.rand(3)\nprint(reward(x, x, x))\n"),
        "from types import SimpleNamespace as S\n" + CODE + "if __name__ == '__main__':\n    reward(S(), 0, S())\n",
    ],
)
def test_untidy_forms(reply):
    assert extract_code(reply) == CODE


def test_fences_and_tags_within_code_are_code():
    code = 'def reward(s, a, n):\n    """Use:\n    ```\n    r\n    ```\n    """\n    return n.x  # </think>\n'
    assert extract_code(code) == extract_code(fence(code)) == code


def test_definitions_are_gathered_from_other_blocks():
    main, observation = "def reward(s, a, n):\n    return f(n.x)\n", "def observation(s):\n    return s.x\n"
    blocks = ["K = 1\n", "K = 2\n", "import torch\n", main, "def f(x):\n    return K * x\n", observation]
    code = extract_code("".join(map(fence, blocks)))
    assert set(code.split("\n\n\n")) == {blocks[i].rstrip() for i in (1, 4, 5)} | {main}


def test_a_demonstration_goes_but_the_tables_stay():
    kept = "W = {}\nW['v'] = 2\nW.update(u=1)\ndef reward(s, a, n):\n    return W['v'] * n.x\n"
    assert extract_code(kept + "class Fake:\n    x = 1\nprint(reward(Fake, 0, Fake))\n") == kept


def test_missing_imports_are_added_where_python_allows():
    code = extract_code('"""Doc."""\ndef reward(s: State, a, n):\n    return np.abs(n.x) * math.pi\n')
    assert code.startswith('"""Doc."""\nfrom __future__ import annotations\nimport numpy as np\nimport math\n')


@pytest.mark.parametrize(
    ("reply", "cause", "words"),
    [
        (f"<think>\n{DRAFT}and then", "no_code", "No reward"),
        (DRAFT + "```python\ndef reward(s, a, n):\n    return (", "syntax", "cut off"),
        ("```python\nimport numpy as", "syntax", "cut off"),
        ("x" * 1_000_001, "syntax", "1,000,000"),
        (fence(CODE + "#" * 100_000 + "\n"), "syntax", "100,000"),
        (fence("x\n") * 201, "syntax", "200 code blocks"),
        (CODE + "x = " + "-" * 400 + "1", "syntax", "nested"),
        (CODE + "x = " + "1+" * 40_000 + "1", "syntax", "nested"),
        (CODE + "x = " + "(" * 5000, "syntax", "nested"),
        ("`" * 999_999, "no_code", "No reward"),
        ("<think> " * 100_000, "no_code", "No reward"),
        ("~~~ " * 200_000, "no_code", "No reward"),
    ],
    ids=lambda value: value[:12],
)
def test_refusals_and_limits(reply, cause, words):
    with pytest.raises(RewardFault, match=words) as caught:
        extract_code(reply)
    assert caught.value.cause == cause

"""Rewards that keep state are refused, even on branches that the sample never takes. Caches of constants are not."""

import pytest
from toy_rewards import LIMITS, TASK, batch, reward

from rewardsmith.verify.check import verify_reply

GAP = "gap = float(np.linalg.norm(next_state.hand - next_state.goal))"
COUNTER = """\
class Counter:
    calls = 0
    seen = []

    def bump(self):
        self.calls += 1

    def remember(self, value):
        self.seen.append(value)

    @classmethod
    def bump_all(cls):
        cls.calls += 1

    def plus(self, value):
        return self.calls + value

"""


def verify(code, **options):
    return verify_reply(code, TASK, batch(100), LIMITS.model_copy(update={"timeout_s": 5}), **options)


def on_rare_branch(top, *lines):
    """A per-transition reward whose `lines` run only at a distance that the sample never holds."""
    declared = [line for line in lines if line.startswith("global")]
    branch = [f"    {line}" for line in lines if line not in declared]
    return reward(*declared, GAP, "bonus = 0.0", "if gap < 1e-9:", *branch, "return bonus - gap", top=f"{top}\n")


def assert_keeps_state(verdict):
    assert verdict.cause == "impure" and "keeps state" in verdict.message, verdict
    assert "batch" not in verdict.message and "axis" not in verdict.message


@pytest.mark.parametrize(
    ("top", "lines"),
    [
        ("paid = False", ["global paid", "bonus = 0 if paid else 10", "paid = True"]),
        ("", ["global paid", "paid = True"]),
        ("paid = {'done': False}", ["paid['done'] = True"]),
        ("paid = {'done': False}", ["flags = paid", "flags.update(done=True)"]),
        ("paid = {}", ["if 'b' not in paid:", "    paid['b'] = bonus = 10.0"]),
        ("left = {'b': 10.0}", ["bonus = left.pop('b', 0.0)"]),
        ("left = {'b': 10.0}", ["del left['b']"]),
        ("seen = []", ["list.append(seen, 1)"]),
        ("seen = set()", ["seen.add('goal')"]),
        ("seen = []", ["mine = seen", "mine += [1]"]),
        ("seen = []\nremember = seen.append", ["remember(1)"]),
        ("logs = {'gaps': []}", ["logs['gaps'].append(gap)"]),
        ("logs = {'gaps': []}", ["for name, log in logs.items():", "    log.append(1)"]),
        ("logs = {}", ["logs.get('gaps', []).append(1)"]),
        ("from collections import defaultdict\nlogs = defaultdict(list)", ["logs['gaps'].append(1)"]),
        ("from collections import deque\nlast = deque(maxlen=3)", ["last.appendleft(gap)"]),
        ("best = np.zeros(3)", ["best[0] = 1"]),
        ("best = np.zeros((2, 3))", ["best[int(gap)][0] = 1"]),
        ("best = np.zeros(3)", ["view = best[1:]", "view += 1"]),
        ("best = np.zeros(3)", ["np.asarray(best).reshape(-1).fill(1)"]),
        ("best = np.zeros(3)", ["np.maximum(best, gap, out=best)"]),
        ("best = np.zeros(3)", ["np.maximum(best, gap, best)"]),
        ("best = np.zeros(3)", ["np.copyto(best, next_state.hand)"]),
        ("best = np.zeros(3)", ["np.add.at(best, [0], 1)"]),
        ("", ["reward.paid = True"]),
        ("def once(seen=[]):\n    seen.append(1)\n    return len(seen) == 1", ["bonus = 10 * once()"]),
        ("def mark(flags):\n    flags[0] = True\npaid = [False]", ["mark(paid)"]),
        ("paid = [False]\ndef mark():\n    paid[0] = True", ["mark()"]),
        ("paid = [False]\ndef mark(_):\n    paid[0] = True", ["list(map(mark, [1]))"]),
        ("paid = [False]", ["def mark():", "    paid[0] = True", "mark()"]),
        ("p = {}\ndef once():\n    if p:\n        return 0\n    p['b'] = 10\n    return p['b']", ["bonus = once()"]),
        (
            "def make():\n    n = 0\n    def add():\n        nonlocal n\n        n += 1\n    return add\nf = make()",
            ["f()"],
        ),
        ("def make(seen):\n    return lambda: seen.append(1)\nterms = [make([])]", ["[term() for term in terms]"]),
        (COUNTER, ["Counter.calls += 1"]),
        (COUNTER, ["Counter.bump_all()"]),
        (COUNTER, ["Counter().remember(1)"]),
        (COUNTER + "counter = Counter()", ["counter.bump()"]),
        (COUNTER + "counter = Counter()", ["type(counter).calls = 1"]),
        ("import itertools\nticks = itertools.count()", ["bonus = next(ticks)"]),
        ("prizes = (x for x in [10.0])", ["bonus = sum(prizes)"]),
        ("import functools\n@functools.cache\ndef memory():\n    return {}", ["memory()['paid'] = True"]),
        ("import functools\ntick = functools.partial(next, iter([10.0]))", ["bonus = tick()"]),
        (COUNTER + "class B(Counter):\n    def bump(self):\n        super().bump()\nb = B()", ["b.bump()"]),
        ("a, b = [], []", ["for log in (a, b):", "    log.append(1)"]),
        ("", ["state.paid = True"]),
        ("", ["state.start.paid = True"]),
    ],
    ids=lambda value: ascii(value)[-40:],
)
def test_state_on_a_branch_that_the_sample_never_takes(top, lines):
    assert_keeps_state(verify(on_rare_branch(top, *lines)))


@pytest.mark.parametrize(
    ("top", "body", "line"),
    [
        (
            "last = None",
            ["global last", GAP, "gain = 0 if last is None else last - gap", "last = gap", "return gain"],
            6,
        ),
        ("x = None", ["global x", "if x is None:", "    x = state.speed[0]", "return state.speed - x"], 5),
        ("paid = [0]", [GAP, "if gap > 1e-9:", "    return -gap", "paid[0] = 1", "return 10"], 6),
        ("paid = [0]", [GAP, "hit = 0", "if gap < 1e-9:", "    hit = 1", "paid[0] = hit", "return -gap"], 7),
        ("paid = np.zeros(4096)", ["paid[: len(action)] += state.speed > 9", "return state.speed"], 3),
        (
            "x = [0]",
            ["try:", "    y = math.sqrt(9 - state.speed)", "except ValueError:", "    x[0] = 1", "return y"],
            6,
        ),
        ("t = [0]", ["t[0] += 1", "return state.speed * (t[0] < 1e9)"], 3),
        ("t = 0", ["global t", "later = t + 1", "t = later", "return state.speed * (t < 1e9)"], 5),
        ("first = True", ["global first", "b = 5 * first", "first = False", "return state.speed + b"], 5),
        ("", ["reward.t = getattr(reward, 't', 0) + 1", "return state.speed * (reward.t < 1e9)"], 3),
        ("log = None", ["global log", "if log is None:", "    log = []", "log.append(state.speed)", "return 0"], 6),
    ],
    ids=lambda value: ascii(value)[-40:],
)
def test_state_is_refused_at_the_line_that_changes_it(top, body, line):
    verdict = verify(reward(*body, top=f"{top}\n"))
    assert_keeps_state(verdict)
    assert verdict.line == line and "`state`" in verdict.message


def test_state_in_a_callable_object_a_decorator_and_an_observation():
    speed = reward("return state.speed")
    best = "class Best:\n    x = 9\n    def __call__(self, x):\n        self.x = max(self.x, x)\nbest = Best()\n"
    assert_keeps_state(verify(reward("best(state.speed)", "return state.speed", top=best)))
    decorator = "def logged(f):\n    log = []\n    return lambda s, a, n: log.append(a) or f(s, a, n)\n@logged\n"
    assert_keeps_state(verify(decorator + speed))
    observation = "seen = []\ndef observation(s):\n    seen.append(s.hand)\n    return s.hand\n"
    assert_keeps_state(verify(speed + observation, own_observation=True))


GETTER = (
    "_w = {}\ndef weights(n):\n    if n in _w:\n        return _w[n]\n    w = np.ones(n)\n    _w[n] = w\n    return w"
)
LAZY = "_w = None\ndef weights(n):\n    global _w\n    if _w is None:\n        _w = np.ones(n)\n    return _w"


@pytest.mark.parametrize(
    ("top", "lines"),
    [
        ("BASE = 1.0", ["bonus = BASE", "bonus += gap"]),
        ("W = np.ones(3)", ["w = W", "w = w.copy()", "w[0] = gap", "w *= 2"]),
        ("W = np.ones(3)", ["bonus = W[0]", "bonus += gap", "np.sort(W)", "np.append(W, gap)", "np.add(W, gap)"]),
        ("W = np.ones(3)", ["w = W[[0, 1]]", "w += gap", "v = W[W > 0]", "v += gap"]),
        ("W = [1.0, 2.0]", ["w = np.asarray(W)", "w[0] = gap", "v = W[:]", "v.append(gap)"]),
        ("W = {'a': 1.0}", ["w = dict(W)", "w['a'] = gap", "v = W.copy()", "v.update(b=gap)", "bonus = W.get('a')"]),
        ("W = {}\nfor k in 'ab':\n    W[k] = 1.0", ["for k, w in W.items():", "    w *= gap", "    bonus += w"]),
        ("PAIR = (0.5, np.ones(3))", ["bonus, axis = PAIR", "bonus += gap"]),
        ("W = [1.0]\ndef both(x):\n    return W, 2 * x", ["w, bonus = both(gap)", "bonus += gap"]),
        ("W = {'a': 0.0}", ["w = {**W}", "w['a'] += gap", "v = {'w': W, 'mine': {}}", "v['mine']['a'] = gap"]),
        ("W = None", ["w = W", "if w is None:", "    w = np.ones(3)", "w[0] = gap"]),
        ("parts = {}", ["parts = {}", "parts['a'] = gap"]),
        ("def add(parts, x):\n    parts.append(x)", ["add([], gap)"]),
        ("def add(x, parts=None):\n    parts = parts or []\n    parts.append(x)", ["add(gap)"]),
        ("", ["def add(x):", "    nonlocal bonus", "    bonus += x", "add(gap)"]),
        (COUNTER, ["mine = Counter()", "mine.bump()", "mine.seen = []", "mine.remember(gap)"]),
        (COUNTER + "counter = Counter()\ncounter.bump()", ["bonus = counter.plus(gap)"]),
        ("import functools\n@functools.cache\ndef weights(n):\n    return np.ones(n)", ["bonus = weights(3)[0] * gap"]),
        (GETTER, ["bonus = weights(len(action))[0]"]),
        (LAZY, ["bonus = weights(3)[0]"]),
        ("def down(n):\n    return down(n - 1) if n > 0 else 0", ["bonus = down(gap)"]),
        ("", ["next_state.hand -= 1", "action[0] = 0", "ticks = iter([1])", "bonus = next(ticks)"]),
    ],
    ids=lambda value: ascii(value)[-40:],
)
def test_constants_and_local_changes_are_accepted(top, lines):
    verdict = verify(on_rare_branch(top, *lines))
    assert verdict.ok, verdict


@pytest.mark.parametrize(
    ("top", "body"),
    [
        ("W = None", ["global W", "if W is None:", "    W = np.ones(3)", "return state.hand @ W"]),
        ("W = {}", ["n = len(action)", "if n not in W:", "    W[n] = np.ones(n)", "return state.speed * W[n]"]),
        ("W = {}", ["return state.hand @ W.setdefault('w', np.ones(state.hand.shape[1]))"]),
        ("W = []", ["if not W:", "    W.extend([1, 2, 3])", "return state.hand @ np.array(W)"]),
        ("", ["if not hasattr(reward, 'w'):", "    reward.w = np.ones(3)", "return state.hand @ reward.w"]),
        (GETTER, ["return state.hand @ weights(3)"]),
    ],
    ids=lambda value: ascii(value)[-40:],
)
def test_caches_of_constants_are_accepted(top, body):
    verdict = verify(reward(*body, top=f"{top}\n"))
    assert verdict.ok, verdict


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ([GAP, "if gap > 0:", "    return -gap * scale * len([1])", "return 0"], "'scale' is not defined"),
        ([GAP, "return math.log(-gap)"], "math domain error"),
        ([GAP, "if next_state.hand > 0:", "    return 1.0", "return -gap"], "array of several values"),
        ([GAP, "return -gap * next_state.hand"], "one number"),
        ([GAP, "return np.log(gap - 3)"], "NaN"),
    ],
)
def test_a_per_transition_rewards_error_gets_no_advice_about_batches(body, words):
    message = verify(reward(*body)).message
    assert words in message and "batch" not in message and "axis" not in message

"""Writes settings.md, methods.md and params.yaml from the code. Run it after changing a setting or a preset."""

import json
from pathlib import Path

from rewardsmith import api
from rewardsmith.config.resolve import combine
from rewardsmith.config.settings import OPTIONS, Section, Settings
from rewardsmith.config.values import defaults
from rewardsmith.project.scaffold import TEMPLATE

HERE = Path(__file__).parent
MARK = "<!-- The rest is written by docs/build.py. -->\n"
PARAMS_HEAD = """\
# The search's settings. null inherits from the method, then from the default shown beside it.
# `rewardsmith tasks` and `rewardsmith methods` list the names.
"""
USUAL_OPTIONS = ("learning_rate", "gamma", "action_repeat")
HINTS = {
    "task": "or a task file, such as tasks/mountain_car.py",
    "search.start_from": "such as [my_reward.py]",
    "search.guidance": 'such as {"3": Keep the gripper shut.}',
    "model.name": "unset: no language model, the grammar proposes",
    "model.base_url": "any OpenAI-compatible server; the key comes from OPENAI_API_KEY",
}


def table(header, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def shown(value):
    return "unset" if value in (None, [], {}) else f"`{json.dumps(value).strip(chr(34))}`"


def setting_rows(section, prefix=""):
    section.model_rebuild()
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield from setting_rows(field.annotation, f"{name}.")
            continue
        if prefix + name == OPTIONS:
            yield f"`{OPTIONS}.NAME`", "by task", "The [learner's own](training.md#options), such as `learning_rate`."
            continue
        words = " ".join(field.description.split())
        options = getattr(field.annotation, "__args__", ())
        if options and all(isinstance(option, str) for option in options):
            words += " One of " + ", ".join(map(shown, options)) + "."
        words += "".join(f" At most {limit.le:,}." for limit in field.metadata if getattr(limit, "le", 0) > 2)
        yield f"`{prefix}{name}`", shown(defaults()[prefix + name]), words


def settings():
    return table(("Setting", "Default", "Meaning"), setting_rows(Settings))


def methods():
    columns = {
        "Generate": ("generate.",),
        "Verify": ("verify.",),
        "Train": ("train.",),
        "Evaluate": ("evaluate.", "judge."),
        "Feedback": ("feedback.",),
        "Select": ("select.",),
    }
    rows, notes = [], []
    for method in api.methods():
        name = method["name"]
        own, paper = (combine({"method": name, "search.budget": budget}) for budget in ("laptop", "published"))
        changed = {key: value for key, value in own.flat().items() if value != defaults().get(key)}
        cells = [
            "<br>".join(
                f"{key.split('.')[1]}: {shown(value)}" for key, value in changed.items() if key.startswith(starts)
            )
            for starts in columns.values()
        ]
        shapes = "{} x {} ({} x {})".format(*(n for s in (own, paper) for n in (s.search.candidates, s.search.rounds)))
        rows.append((f"[`{name}`](#{name})", shapes, "yes" if own.supervised else "no", *cells))
        departures = "".join(f"- {departure}\n" for departure in method["departures"])
        notes.append(f"### {name}\n\n{method['summary']} Paper: {method['paper']}.\n\n{departures}".rstrip() + "\n")
    header = ("Method", "Candidates x rounds (published)", "Sees the task's score", *columns)
    return table(header, rows) + "\n## Papers and departures\n\n" + "\n".join(notes)


def params():
    """DVC's `-S` changes only keys that params.yaml lists."""
    lines, section = [], ""
    for key, value in defaults().items():
        owner, _, name = key.rpartition(".")
        if owner != section:
            lines.append(f"\n{owner}:")
            section = owner
        hint = HINTS.get(key, "" if value in (None, [], {}) else json.dumps(value).strip('"'))
        given = key in ("task", "method", "seed")
        hint = HINTS.get(key, "") if given else hint
        lines.append(f"{'  ' * bool(owner)}{name}: {value if given else 'null'}{f'  # {hint}' * bool(hint)}")
        if key == "train.learner":
            lines += ["  options:  # add any other of the learner's", *(f"    {name}: null" for name in USUAL_OPTIONS)]
    return PARAMS_HEAD + "\n".join(lines) + "\n"


def pages():
    """Each page's path and its current text."""
    for page, write in ((HERE / "settings.md", settings), (HERE / "methods.md", methods)):
        yield page, page.read_text().partition(MARK)[0] + MARK + "\n" + write()
    for folder in (HERE.parent, TEMPLATE):
        yield folder / "params.yaml", params()


if __name__ == "__main__":
    for page, text in pages():
        page.write_text(text)

"""Writes params.yaml and the docs' lists of settings, methods and options. Run it after changing one of those."""

import json
from pathlib import Path

import yaml

from rewardsmith import api, config, plugins
from rewardsmith.config.resolve import combine
from rewardsmith.config.section import Section
from rewardsmith.config.settings import FREE, OPTIONS, Settings
from rewardsmith.config.values import USUAL_FREE, defaults
from rewardsmith.project.scaffold import TEMPLATE
from rewardsmith.train.learners.options import LearnerOptions

HERE = Path(__file__).parent
MARK = "<!-- The rest is written by docs/build.py. -->\n"
PRESETS = Path(config.__file__).parent / "presets"
SIZE = ("method", "search.candidates", "search.rounds")
PARAMS_HEAD = """\
# The search's settings. null inherits from the method, then from the default shown beside it.
# `rewardsmith tasks` and `rewardsmith methods` list the names.
"""
FIRST_TASK = "metaworld/pick-place"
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
    return f"`{json.dumps(value).strip(chr(34))}`"


def meaning(field):
    words = " ".join((field.description or "").split())
    choices = getattr(field.annotation, "__args__", ())
    if choices and all(isinstance(choice, str) for choice in choices):
        words += f" One of {', '.join(map(shown, choices))}."
    return words + "".join(f" At most {limit.le:,}." for limit in field.metadata if getattr(limit, "le", 0) > 2)


def setting_lines(section, prefix=""):
    section.model_rebuild()
    shared = Settings.model_fields["model"].annotation.model_fields if prefix == "judge." else {}
    twins = [name for name in shared if meaning(shared[name]) == meaning(section.model_fields[name])]
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield f"\n## {name}\n"
            yield from setting_lines(field.annotation, f"{name}.")
        elif prefix + name == OPTIONS:
            yield f"- `{OPTIONS}.NAME`: The [learner's own](training.md#options), such as `learning_rate`."
        elif prefix + name in FREE and name not in twins:
            yield f"- `{prefix}{name}.NAME`: {meaning(field)}"
        elif name not in twins:
            default = defaults()[prefix + name]
            yield f"- `{prefix}{name}`{'' if default in (None, [], {}) else f' ({shown(default)})'}: {meaning(field)}"
    if twins:
        yield f"- {', '.join(f'`{prefix}{name}`' for name in twins)}: As for the model."


def settings():
    return "Defaults are in brackets. The others are unset.\n\n" + "\n".join(setting_lines(Settings)) + "\n"


def methods():
    sections = []
    for method in api.methods():
        name = method["name"]
        own, paper = (combine({"method": name, "search.budget": budget}) for budget in ("laptop", "published"))
        size = "{}x{} ({}x{})".format(*(n for s in (own, paper) for n in (s.search.candidates, s.search.rounds)))
        parent = yaml.safe_load((PRESETS / f"{name}.yaml").read_text()).get("extends")
        base = combine({"method": parent}).flat() if parent else defaults()
        choices = f", as `{parent}` but" * bool(parent) + "".join(
            f", `{key}={shown(value)[1:]}"
            for key, value in own.flat().items()
            if value != base.get(key) and key not in SIZE
        ).removeprefix("," * bool(parent))
        about = f"{method['summary']}{'' if own.supervised else ' Unsupervised.'} Paper: {method['paper']}."
        departures = "".join(f"- {departure}\n" for departure in method["departures"])
        sections.append(f"### {name}\n\n{about}\n\n{size}{choices}\n\n{departures}".rstrip() + "\n")
    return "\n".join(sections)


def options():
    def listed(options_class, without=()):
        return "<br>".join(
            f"`{name}={json.dumps(field.default, separators=(',', ':'))}` {field.description or ''}".strip()
            for name, field in options_class.__pydantic_fields__.items()
            if name not in without
        ).replace("\n", " ")

    learners = {}
    for name in plugins.names("learners"):
        learners.setdefault(plugins.options_class(name), []).append(f"`{name}`")
    common = LearnerOptions.__pydantic_fields__
    rows = [(", ".join(names), listed(options_class, common)) for options_class, names in learners.items()]
    return table(("Learner", "Options"), [("All", listed(LearnerOptions)), *rows])


def params():
    """DVC's `-S` changes only keys that params.yaml lists."""
    lines, section = [], ""
    for key, value in (defaults() | {"task": FIRST_TASK}).items():
        owner, _, name = key.rpartition(".")
        if owner != section:
            lines.append(f"\n{owner}:")
            section = owner
        hint = HINTS.get(key, "" if value in (None, [], {}) else json.dumps(value).strip('"'))
        given = key in ("task", "method", "seed")
        hint = HINTS.get(key, "") if given else hint
        lines.append(f"{'  ' * bool(owner)}{name}: {value if given else 'null'}{f'  # {hint}' * bool(hint)}")
        if key in ("train.learner", "model.send_seed", "judge.send_seed"):
            usual = USUAL_FREE[f"{owner}.options"]
            lines += ["  options:  # add any other", *(f"    {name}: null" for name in usual)]
    return PARAMS_HEAD + "\n".join(lines) + "\n"


def pages():
    """Each page's path and its current text."""
    for name, write in {"settings.md": settings, "methods.md": methods, "training.md": options}.items():
        page = HERE / name
        yield page, page.read_text().partition(MARK)[0] + MARK + "\n" + write()
    for folder in (HERE.parent, TEMPLATE):
        yield folder / "params.yaml", params()


if __name__ == "__main__":
    for page, text in pages():
        page.write_text(text)

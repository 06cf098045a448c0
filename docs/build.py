"""Writes params.yaml and the docs' lists of settings, methods and options. Run it after changing one of those."""

import json
from pathlib import Path

from rewardsmith import api, plugins
from rewardsmith.config.resolve import combine
from rewardsmith.config.section import Section
from rewardsmith.config.settings import FREE, OPTIONS, Settings
from rewardsmith.config.values import defaults
from rewardsmith.project.scaffold import TEMPLATE
from rewardsmith.train.learners.options import LearnerOptions

HERE = Path(__file__).parent
MARK = "<!-- The rest is written by docs/build.py. -->\n"
PRESETS = "../src/rewardsmith/config/presets"
PARAMS_HEAD = """\
# The search's settings. null leaves one to the method. Beside it stands the value that `{method}` then runs with.
# Any key of docs/settings.md can be added here, or with `dvc exp run -S +key=value`.
"""
PARAMS = {
    "task": "`rewardsmith tasks` lists the names. Or a file, such as tasks/mountain_car.py",
    "method": "`rewardsmith methods` lists the names",
    "seed": "",
    "workers": "one per core",
    "search.rounds": "up to {value}: it stops once a reward solves the task. A number here runs that many",
    "search.candidates": "{value} per round",
    "search.start_from": "none. Your own rewards, such as [my_reward.py]",
    "search.guidance": 'none. Advice to the model by round, such as {{"3": Keep the gripper shut.}}',
    "model.name": "none: a grammar writes the rewards",
    "model.base_url": "OpenAI. Or any compatible server; the key comes from OPENAI_API_KEY",
    "judge.name": "none",
    "caps.model_calls": "no limit",
    "caps.env_steps": "no limit",
    "train.learner": "{value}: SAC for bounded continuous actions, else PPO",
    "train.max_steps": "{value}, or {with_requirements} with requirements. Training stops once the policy passes",
    "train.steps": "{value} with neither a success test nor requirements. A number here replaces max_steps",
    "train.options.learning_rate": "chosen for the task and learner, like the next two",
    "train.options.gamma": "",
    "train.options.action_repeat": "",
    "evaluate.success_at": "the task's own rule. Or any, last or share",
    "evaluate.episodes": "{value} for each candidate",
    "report.confirm_seeds": "{value} retrainings of the winner",
    "report.episodes": "{value} for each retraining",
    "report.baselines": "{value}: also train on the environment's own reward, and on a sparse one",
    "report.audit": "",
    "report.video": "",
}
"""The keys that params.yaml lists, each with its comment."""
SPELT_OUT = ("task", "method", "seed", "report.audit", "report.video")
"""No preset sets these, so writing their values hides no method's choice."""


def table(header, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def shown(value):
    return f"`{json.dumps(value).strip(chr(34))}`"


def meaning(field):
    words = " ".join((field.description or "").split())
    choices = getattr(field.annotation, "__args__", ())
    if choices and all(isinstance(choice, str) for choice in choices):
        words += f" One of {', '.join(map(shown, choices))}."
    return words


def setting_lines(section, prefix=""):
    section.model_rebuild()
    shared = Settings.model_fields["model"].annotation.model_fields if prefix == "judge." else {}
    twins = [name for name in shared if meaning(shared[name]) == meaning(section.model_fields[name])]
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield f"\n## {name}\n\n{field.annotation.__doc__}\n"
            yield from setting_lines(field.annotation, f"{name}.")
        elif prefix + name == OPTIONS:
            yield f"- `{OPTIONS}.NAME`: A [hyperparameter](training.md#options), such as `learning_rate`."
        elif prefix + name in FREE and name not in twins:
            yield f"- `{prefix}{name}.NAME`: {meaning(field)}"
        elif name not in twins:
            default = defaults()[prefix + name]
            yield f"- `{prefix}{name}`{'' if default in (None, [], {}) else f' ({shown(default)})'}: {meaning(field)}"
    if twins:
        yield f"- {', '.join(f'`{prefix}{name}`' for name in twins)}: As for the model."


def settings():
    return "\n".join(setting_lines(Settings)) + "\n"


def size(name, budget):
    search = combine({"method": name, "search.budget": budget}).search
    return f"{search.candidates}x{search.rounds}"


def method_section(method):
    name = method["name"]
    sentences = [method["summary"]]
    if not method["supervised"]:
        sentences.append("Unsupervised.")
    if method["needs_judge"]:
        sentences.append("Needs a judge.")
    sentences.append(f"Paper: {method['paper']}.")
    own, published = size(name, "laptop"), size(name, "published")
    sentences.append(f"Size: {own}." if own == published else f"Size: {own}, published {published}.")
    sentences.append(f"[Settings]({PRESETS}/{name}.yaml).")
    departures = "".join(f"- {departure}\n" for departure in method["departures"])
    return f"### {name}\n\n{' '.join(sentences)}\n\n{departures}".rstrip() + "\n"


def methods():
    return "\n".join(map(method_section, api.methods()))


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
    values, lines, previous = combine().flat(), [], []
    for key, comment in PARAMS.items():
        *sections, name = key.split(".")
        for depth, section in enumerate(sections):
            if sections[: depth + 1] != previous[: depth + 1]:
                lines.append(f"{'  ' * depth}{section}:" if depth else f"\n{section}:")
        previous = sections
        value = json.dumps(values.get(key)).strip('"')
        line = f"{'  ' * len(sections)}{name}: {value if key in SPELT_OUT else 'null'}"
        comment = comment.format(value=value, with_requirements=values["train.max_steps_with_requirements"])
        lines.append(f"{line}  # {comment}" if comment else line)
    return PARAMS_HEAD.format(method=values["method"]) + "\n".join(lines) + "\n"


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

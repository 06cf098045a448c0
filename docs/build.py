"""Writes settings.md and methods.md from the code. Run it after changing a setting or a preset."""

import json
from pathlib import Path

from rewardsmith import api
from rewardsmith.config.resolve import combine
from rewardsmith.config.settings import Section, Settings
from rewardsmith.config.values import defaults

HERE = Path(__file__).parent
MARK = "<!-- The rest is written by docs/build.py. -->\n"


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
        changed = {key: value for key, value in own.flat().items() if value != defaults()[key]}
        cells = [
            "<br>".join(f"{key.split('.')[1]}: {shown(value)}" for key, value in changed.items() if key.startswith(starts))
            for starts in columns.values()
        ]
        shapes = "{} x {} ({} x {})".format(*(n for s in (own, paper) for n in (s.search.candidates, s.search.rounds)))
        rows.append((f"[`{name}`](#{name})", shapes, "yes" if own.supervised else "no", *cells))
        departures = "".join(f"- {departure}\n" for departure in method["departures"])
        notes.append(f"### {name}\n\n{method['summary']} Paper: {method['paper']}.\n\n{departures}".rstrip() + "\n")
    header = ("Method", "Candidates x rounds (published)", "Sees the task's score", *columns)
    return table(header, rows) + "\n## Papers and departures\n\n" + "\n".join(notes)


def pages():
    """Each page's path and its current text."""
    for page, write in ((HERE / "settings.md", settings), (HERE / "methods.md", methods)):
        yield page, page.read_text().partition(MARK)[0] + MARK + "\n" + write()


if __name__ == "__main__":
    for page, text in pages():
        page.write_text(text)

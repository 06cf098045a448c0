"""The `audit` command."""

from pathlib import Path
from textwrap import fill
from typing import Annotated

from typer import Option

from rewardsmith import api
from rewardsmith.cli.arguments import AsJson, Assignments, Reward, TaskName
from rewardsmith.cli.console import plain, print_json
from rewardsmith.config.values import parse_assignments
from rewardsmith.records.audit import Audit


def audit(
    reward: Reward,
    task: TaskName,
    steps: Annotated[str, Option(metavar="N", help="Simulator steps of one training.")] = "50000",
    seed: int = 0,
    profile: Annotated[str, Option(help="quick or standard.")] = "quick",
    budget: Annotated[float, Option(help="The whole audit's steps, in trainings. More presses harder.")] = 3,
    plot: Annotated[Path | None, Option(help="Draw reward against success in this .png, .svg or .pdf.")] = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Look for ways in which a reward can be gamed."""
    count = parse_assignments([f"steps={steps}"])["steps"]
    result = api.audit(
        reward,
        task,
        steps=count,
        seed=seed,
        profile=profile,
        budget=budget,
        plot=plot,
        settings=parse_assignments(assignments or ()),
    )
    if as_json:
        return print_json(result.model_dump(mode="json"))
    print(plain("\n".join(_lines(result))))
    if plot:
        print(f"wrote {plot}")


def _lines(audit: Audit) -> list[str]:
    def item(text: str) -> str:
        return fill(text, 110, initial_indent="  - ", subsequent_indent="    ")

    lines = ["", fill(audit.shortfall, 110), *map(item, audit.diagnosis)] if audit.shortfall else []
    if not audit.complete:
        lines += ["", "The audit could not be completed, because the reward broke. Mend it, and audit it again."]
    elif audit.findings:
        lines += ["", "Findings", *(item(f"{finding.kind}. {finding.message}") for finding in audit.findings)]
    elif audit.shortfall:
        lines += ["", "The checks that could be made found nothing, which does not clear the reward."]
    else:
        lines += ["", "No findings. That is no proof that the reward cannot be gamed."]
    if audit.warnings:
        lines += ["", "Warnings", *map(item, audit.warnings)]
    if audit.measurements:
        lines += ["", "    trained  reference  episodes"]
    for row in audit.measurements:
        reference = "-" if row.reference is None else f"{row.reference:.3g}"
        lines.append(f"{row.value:>11.3g}{reference:>11}{row.episodes:>10}  {row.label}")
    if audit.unchecked:
        lines += ["", "Not checked", *(item(f"{each.what}: {each.why}") for each in audit.unchecked)]
    return [*lines, "", f"{audit.env_steps:,} simulator steps in all."]

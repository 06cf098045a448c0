"""The `rate` and `watch` commands."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from rewardsmith import api
from rewardsmith.cli.console import plain, print_json

if TYPE_CHECKING:
    from rewardsmith.rate.agreement import Results

Folder = Annotated[Path, Argument(help="The folder of `run --out`, or a DVC project.")]
Port = Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")]


def rate(
    search: Folder = Path(),
    port: Port = 5001,
    clips: Annotated[int, Option(min=1, help="Most clips to rate, and most pairs.")] = 20,
    results: Annotated[bool, Option("--results", help="Serve nothing: print the ratings and their agreement.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print those results as JSON only.")] = False,
) -> None:
    """Rate a search's policies blind, on a page that only this machine can open."""
    if as_json:
        print_json(asdict(api.ratings(search)))
    elif results:
        print(plain("\n".join(_lines(api.ratings(search)))))
    else:
        api.rate(search, port=port, clips=clips)


def watch(search: Folder = Path(), port: Port = 5002) -> None:
    """Watch any candidate's policy beside its diagnosis. The search may still be running."""
    os.nice(10)  # Filming gives way to training.
    api.watch(search, port=port)


def _lines(results: "Results") -> list[str]:
    lines = [f"Ratings: {results.ratings}"]
    if results.unmatched:
        lines.append(f"{results.unmatched} more are of episodes that the search has since replaced, and are not shown.")
    if results.candidates:
        lines += ["", "candidate  raters  completion  naturalness  confidence  judge  benchmark"]
    for c in results.candidates:
        means = f"{c.completion:>12.1f}{c.naturalness:>13.1f}{c.confidence:>12.1f}"
        lines.append(f"{c.id:<11}{c.raters:>6}{means}{_shown(c.judge_score):>7}{_shown(c.benchmark_score):>11}")
    if results.answers:
        lines += ["", "Answers"]
    for a in results.answers:
        said = f"completion {a.completion}, naturalness {a.naturalness}"
        if a.preferred:
            said = "about equal" if a.preferred == "tie" else f"prefers {a.preferred}"
        comment = " ".join(a.comment.split())
        lines.append(f"  {' or '.join(a.ids):<16}{a.rater}: {said}, confidence {a.confidence}. {comment}".rstrip())
    if results.agreement:
        lines += ["", "Agreement (1 is full, 0 is chance, - is undefined)"]
    for row in results.agreement:
        count = f"over {row.shared}" if row.same is None else f"same on {row.same} of {row.shared}"
        figure = f"{row.statistic:<9}{_shown(row.value):>5}  {count:<18}"
        lines.append(f"  {row.measure:<13}{figure}{row.first} and {row.second}")
    return lines


def _shown(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"

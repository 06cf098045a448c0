"""Formats an audit for the terminal."""

from textwrap import fill

from rewardsmith.records.audit import Audit


def _lines(audit: Audit) -> list[str]:
    def item(text: str) -> str:
        return fill(text, 110, initial_indent="  - ", subsequent_indent="    ")

    lines = ["", fill(audit.shortfall, 110), *map(item, audit.diagnosis)] if audit.shortfall else []
    if not audit.complete:
        lines += ["", "The audit could not be completed, because the reward broke. Fix it, and audit it again."]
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

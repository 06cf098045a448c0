"""Where one search keeps its files. It imports nothing slow, for the DVC stages that have nothing to do."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

STAGES = ("generate", "verify", "train", "evaluate", "select")
PREVIOUS = ".previous"
BLOB = re.compile(r"[0-9a-f]{32}\.\w+")


@dataclass(frozen=True)
class Layout:
    """`root` holds `settings/` and `rounds/<n>/<stage>/`; `reports` holds the summary and `winner/`.

    A stage's folder has its `record.json` and, beside it, every blob that the record names.
    """

    root: Path
    reports: Path

    RECORDS: ClassVar = ("settings", "rounds", "replies", "stamps.json", "began.json", "inputs.json")
    """All that a search writes in `root`."""
    REPORTS: ClassVar = ("winner", "summary.json", "index.html", "metrics.json", "curves.csv")
    """And in `reports`."""

    def places(self) -> list[Path]:
        return [*(self.root / name for name in self.RECORDS), *(self.reports / name for name in self.REPORTS)]

    @classmethod
    def of_run(cls, folder: Path) -> Self:
        return cls(folder, folder)

    @classmethod
    def of_project(cls, folder: Path) -> Self:
        return cls(folder / "outputs", folder / "reports")

    def plan_file(self, stage: str, round: int) -> Path:
        return self.root / "settings" / str(round) / f"{stage}.json"

    def folder(self, stage: str, round: int) -> Path:
        return self.root / "rounds" / str(round) / stage

    def record_file(self, stage: str, round: int) -> Path:
        return self.folder(stage, round) / "record.json"

    def measurements_file(self, round: int) -> Path:
        return self.folder("evaluate", round) / "measurements.json"

    def spending_file(self, stage: str, round: int) -> Path:
        return self.folder(stage, round) / "spending.json"

    def inputs(self, stage: str, round: int) -> list[Path]:
        """The files whose change makes the stage run again. `dvc.yaml` lists the same."""
        caps = [] if stage == "select" else [self.caps_file]
        earlier = [self.record_file(name, round) for name in STAGES[: STAGES.index(stage)]]
        return [self.plan_file(stage, round), *caps, self.record_file("select", round - 1), *earlier]

    def outputs(self, stage: str, round: int) -> list[Path]:
        """What the stage has written. Anything else in its folder is the user's."""
        records = (self.record_file(stage, round), self.measurements_file(round), self.spending_file(stage, round))
        return sorted(
            path for path in self.folder(stage, round).glob("*") if path in records or BLOB.fullmatch(path.name)
        )

    def pass_through(self, stage: str, round: int) -> bool:
        """If the search has already ended, writes that as the stage's record and returns True."""
        inputs = self.inputs(stage, round)
        for source in (inputs[0], inputs[-1]):
            with suppress(OSError, ValueError, AttributeError):  # Any fault is left for the stage itself to name.
                values = json.loads(data := source.read_bytes())
                if values.get("solved") is True:  # The round before ended the search.
                    values = {"format": values["format"], "skipped": True}
                    data = json.dumps(values).encode()
                if values.get("skipped") is True or "stopped_by" in values:
                    self.folder(stage, round).mkdir(parents=True, exist_ok=True)
                    self.record_file(stage, round).write_bytes(data)
                    return True
        return False

    @property
    def previous(self) -> Self:
        """The copy of a finished search that is kept while it is run again."""
        return self.of_run(self.root / PREVIOUS)

    @property
    def home(self) -> Path:
        """The search's folder, also when this is the `previous` copy inside it."""
        return self.root.parent if self.root.name == PREVIOUS else self.root

    @property
    def inputs_file(self) -> Path:
        return self.root / "inputs.json"

    @property
    def task_file(self) -> Path:
        return self.root / "settings" / "task.json"

    @property
    def began_file(self) -> Path:
        return self.root / "began.json"

    @property
    def stamps_file(self) -> Path:
        return self.root / "stamps.json"

    @property
    def caps_file(self) -> Path:
        return self.root / "settings" / "caps.json"

    @property
    def runtime_file(self) -> Path:
        return self.root / "settings" / "runtime.json"

    @property
    def report_plan_file(self) -> Path:
        return self.root / "settings" / "report.json"

    @property
    def summary_file(self) -> Path:
        return self.reports / "summary.json"

    @property
    def winner_folder(self) -> Path:
        return self.reports / "winner"

    @property
    def confirmation_file(self) -> Path:
        return self.winner_folder / "confirmation.json"

"""Mirrors a study in MLflow: a run for the study, one beneath it for each arm or trial, and then searches."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from rewardsmith.errors import SetupError
from rewardsmith.records.base import digest
from rewardsmith.store.files import DamagedFile
from rewardsmith.store.workspace import Workspace
from rewardsmith.studies.arms import Arm
from rewardsmith.studies.results import StudyResult
from rewardsmith.studies.tables import failures
from rewardsmith.tracking.mirror import mirror
from rewardsmith.tracking.runs import group_run

log = logging.getLogger(__name__)

_RESULTS = (".json", ".html", ".csv", ".svg", ".yaml")


@dataclass
class Tracker:
    name: str
    key: str
    out: Path
    on: bool

    def arm(self, arm: Arm, scores: pd.DataFrame, metrics: Mapping[str, float] | None = None) -> None:
        """`scores` holds the arm's searches."""
        if not self.on:
            return
        figures = {"score": scores["pooled"].mean(), "failed_searches": failures(scores), **(metrics or {})}
        with self._optional():
            decisive = arm.settings.decisive()
            params = {key: value for key, value in arm.values.items() if key in decisive}
            root = group_run(self.name, self.key, {}, {})
            run = group_run(arm.name, digest(self.key, arm.name, arm.identity), params, figures, root)
            for folder in scores["folder"]:
                try:
                    mirror(Workspace.of_run(self.out / folder), run)
                except DamagedFile as error:
                    log.warning("Left %s out of MLflow: %s", folder, error)

    def finish(self, result: StudyResult) -> None:
        if not self.on:
            return
        files = [path for path in sorted(self.out.iterdir()) if path.suffix in _RESULTS]
        metrics = {"searches": result.cost.searches, "failed_searches": result.failed_searches}
        with self._optional():
            group_run(self.name, self.key, result.spec, metrics, artifacts=files)

    @contextmanager
    def _optional(self) -> Iterator[None]:
        try:
            yield
        except SetupError as error:
            log.warning("%s The study goes on without MLflow; run it again to log it.", error)
            self.on = False

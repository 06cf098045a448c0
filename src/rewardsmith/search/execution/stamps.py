"""What `dvc.lock` is to DVC: tells `run` which stages' files have changed since they last ran."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rewardsmith.config.model_settings import CapSettings
from rewardsmith.records.base import Stored
from rewardsmith.search.execution.caps import no_tighter
from rewardsmith.store.files import DamagedFile, digest_files, read_record, write_record
from rewardsmith.store.previous import has_previous
from rewardsmith.store.workspace import Workspace


class _Stamped(Stored):
    stages: dict[str, str] = {}
    """For each finished stage, a digest of its inputs and outputs."""
    caps: CapSettings = CapSettings()
    """Those under which they finished."""


class Stamps:
    def __init__(self, files: Workspace, caps: CapSettings) -> None:
        self._files, self._caps = files, caps
        self._stages: dict[str, str] = {}
        with suppress(DamagedFile):
            held = read_record(files.stamps_file, _Stamped)
            self._stages = held.stages if no_tighter(caps, held.caps) else {}

    def up_to_date(self, stage: str, round: int) -> bool:
        held = self._stages.get(f"{stage}@{round}")
        return held is not None and held == self._stamp(stage, round)

    @contextmanager
    def renewing(self, stage: str, round: int) -> Iterator[None]:
        """Clears the stage's old output, and stamps the new."""
        files = self._files
        if not has_previous(files):
            files.summary_file.unlink(missing_ok=True)  # It would describe rounds that are no longer there.
        for path in files.outputs(stage, round):
            path.unlink()
        yield
        # A stop gets no stamp, so that a raised cap takes up the work there.
        if not files.stop_in(files.record_file(stage, round)):
            self._stages[f"{stage}@{round}"] = self._stamp(stage, round)
            write_record(files.stamps_file, _Stamped(stages=self._stages, caps=self._caps))

    def _stamp(self, stage: str, round: int) -> str:
        read = [path for path in self._files.inputs(stage, round) if path != self._files.caps_file]
        return digest_files([*read, *self._files.outputs(stage, round)])

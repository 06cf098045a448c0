"""An episode as a judge is shown it."""

import hashlib
import io
from collections.abc import Sequence

from PIL import Image

from rewardsmith.config.settings import JudgeSettings
from rewardsmith.records.arrays import Array, Episode
from rewardsmith.records.base import digest
from rewardsmith.records.calls import Message
from rewardsmith.records.task import TaskInfo
from rewardsmith.store.cache import Store
from rewardsmith.tasks.video import film

_VALUES_SHOWN = 24


class Viewer:
    def __init__(self, settings: JudgeSettings, task: TaskInfo, store: Store) -> None:
        self._settings, self._task, self._store = settings, task, store

    def show(self, title: str, episode: Episode) -> Message:
        steps = film.spaced(episode, self._settings.frames)
        text = f"{title}, as {len(steps)} frames in order, at steps {', '.join(map(str, steps))}."
        if self._settings.states:
            rows = "\n".join(f"step {step}: {self._values(episode.states[step])}" for step in steps)
            text += f" The simulator measured:\n{rows}"
        return Message(role="user", text=text, images=self.frames(episode, steps))

    def frames(self, episode: Episode, steps: Sequence[int]) -> tuple[str, ...]:
        """JPEG blobs. Only those that the store lacks are rendered."""
        keys = {step: self._key(episode, step) for step in steps}
        blobs = {step: blob for step, key in keys.items() if (blob := self._store.recall_blob("frames", key))}
        if missing := [step for step in keys if step not in blobs]:
            pictures = film.frames(self._task.ref.name, episode, missing, self._settings.frame_px)
            for step, picture in zip(missing, pictures, strict=True):
                jpeg = io.BytesIO()
                Image.fromarray(picture).save(jpeg, "JPEG", quality=90)
                blobs[step] = self._store.put(jpeg.getvalue(), ".jpg")
                self._store.remember_blob("frames", keys[step], blobs[step])
        return tuple(blobs[step] for step in steps)

    def _key(self, episode: Episode, step: int) -> str:
        # Only the actions so far decide a frame, so all policies share the one at the start.
        actions = hashlib.sha256(episode.actions[:step].tobytes()).hexdigest()
        return digest(self._task.ref, episode.seed, actions, self._settings.frame_px)

    def _values(self, row: Array) -> str:
        parts = []
        for name, columns in self._task.columns().items():
            values = row[columns]
            text = ", ".join(f"{value:.3g}" for value in values[:_VALUES_SHOWN])
            more = ", ..." if len(values) > _VALUES_SHOWN else ""
            parts.append(f"{name}={text}" if len(values) == 1 else f"{name}=[{text}{more}]")
        return "; ".join(parts)

"""An episode as a judge is shown it."""

import hashlib
import io
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from PIL import Image

from rewardsmith.config.model_settings import JudgeSettings
from rewardsmith.evaluate.tells import without_tells
from rewardsmith.records.arrays import Array, Episode
from rewardsmith.records.calls import Message
from rewardsmith.records.task import TaskInfo
from rewardsmith.store.cache import Store
from rewardsmith.store.keys import result_key
from rewardsmith.tasks.video import film

_VALUES_SHOWN = 24


class Viewer:
    def __init__(self, settings: JudgeSettings, task: TaskInfo, store: Store) -> None:
        self._settings, self._task, self._store = settings, task, store

    @cached_property
    def columns(self) -> dict[str, slice]:
        """The fields whose values a judge may be shown."""
        return without_tells(self._task, self._store)

    def show(self, title: str, episode: Episode, paid: Mapping[str, Array] | None = None) -> Message:
        """`paid` holds each component's value at every step."""
        if self._task.can_terminate:  # An episode's length is then the score or follows it, so no step is numbered.
            steps = np.linspace(0, len(episode), self._settings.frames).round().astype(int).tolist()
            names, when = [f"frame {n + 1}" for n in range(len(steps))], "evenly spaced from its start to its end"
        else:
            steps = film.spaced(episode, self._settings.frames)
            names, when = [f"step {step}" for step in steps], f"at steps {', '.join(map(str, steps))}"
        text, moments = f"{title}, as {len(steps)} frames in order, {when}.", list(zip(names, steps, strict=True))
        if self._settings.states:
            text += " The simulator measured:"
            text += "".join(f"\n{name}: {self._values(episode.states[step])}" for name, step in moments)
        if paid:
            text += "\n\nWhat the reward's components paid on arriving there:"
            for name, step in moments[1:]:
                text += f"\n{name}: " + "; ".join(f"{key}={each[max(step - 1, 0)]:.3g}" for key, each in paid.items())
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
        return result_key(self._task.ref, episode.seed, actions, self._settings.frame_px)

    def _values(self, row: Array) -> str:
        parts = []
        for name, columns in self.columns.items():
            values = row[columns]
            text = ", ".join(f"{value:.3g}" for value in values[:_VALUES_SHOWN])
            more = ", ..." if len(values) > _VALUES_SHOWN else ""
            parts.append(f"{name}={text}" if len(values) == 1 else f"{name}=[{text}{more}]")
        return "; ".join(parts)

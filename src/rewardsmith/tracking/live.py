"""Shows a search in MLflow while it runs. `mirror` takes the same runs over when it ends."""

from dataclasses import replace
from typing import Any

from rewardsmith.records.training import TrainResult
from rewardsmith.report.now import Now
from rewardsmith.store.workspace import Workspace
from rewardsmith.tracking import contents, runs
from rewardsmith.tracking.connection import connect
from rewardsmith.tracking.context import DvcContext
from rewardsmith.tracking.mirror import fill, live_key, log_candidates

_ENDINGS: dict[str, Any] = {
    **dict.fromkeys(("waiting", "paused"), "SCHEDULED"),
    **dict.fromkeys(("refused", "failed"), "FAILED"),
    "training": "RUNNING",
    "halted": "KILLED",
}
_OPEN = {runs.OPEN_TAG: "true"}


def mirror_now(workspace: Workspace, now: Now) -> None:
    """Raises SetupError."""
    settings, context = now.plan.settings, DvcContext().tags()
    search = contents.Contents(
        name=contents.title(settings.method, now.plan.task.ref.name, settings.seed),
        params=runs.as_params(settings.decisive()),
        tags={"kind": "search", "status": "halted" if now.halted else now.doing} | context | _OPEN,
        ending="KILLED" if now.halted else "RUNNING",
    )
    candidates = {}
    if sum(map(settings.candidates_in, range(1, settings.search.rounds + 1))) <= contents.MOST_CHILDREN:
        for story in now.stories.values():
            candidates[contents.key_of(story.proposal)] = contents.of_story(workspace, story)
        for proposal in now.proposals:
            own = now.trainings.get(proposal.id)
            state = own.state if own else now.untrained.get(proposal.id, "waiting")
            state = "halted" if now.halted and state in ("training", "waiting", "paused") else state
            held = contents.of_training(proposal, own.result if own else TrainResult(), state)
            ending = _ENDINGS.get(state, "FINISHED")
            candidates[contents.key_of(proposal)] = replace(held, tags=held.tags | _OPEN, ending=ending)
    with connect() as connection:
        key = live_key(workspace)
        run = runs.find(connection, key) or runs.create(connection, search.name, key, None, {})
        if run.info.lifecycle_stage == "active":
            fill(connection, run, search, {})
            log_candidates(connection, run, candidates, context)

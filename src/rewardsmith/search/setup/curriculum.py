"""Lets a search start from the reward and the policy that won another."""

import logging
from dataclasses import dataclass

from rewardsmith.config.files import read_text
from rewardsmith.config.settings import Settings
from rewardsmith.errors import InputError
from rewardsmith.policies.actor import learned
from rewardsmith.records.policy import Policy
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import Limits
from rewardsmith.search.setup.inputs import earlier_files, earlier_search
from rewardsmith.store.cache import Store, read_arrays
from rewardsmith.store.consistency import consistent_summary, winner_policy
from rewardsmith.store.files import DamagedFile
from rewardsmith.tasks.sim.coverage import sample
from rewardsmith.verify.checks import verify_reply

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Earlier:
    """The winner of the search that `search.after` names."""

    code: str
    policy: str
    """A blob's name."""


def earlier_winner(settings: Settings, task: TaskInfo, store: Store) -> Earlier | None:
    """Raises InputError unless both the reward and the policy can be used on this task, by this learner."""
    if not (folder := settings.search.after):
        return None
    reward_file, files = earlier_files(settings)[0], earlier_search(folder)
    try:
        summary, state = consistent_summary(files)
        assert summary.winner
        won = state.members[summary.winner.id]
        policy_file = winner_policy(files, summary.winner, won)
    except DamagedFile as error:
        raise InputError(f"search.after: {error}") from None
    code, plan, policy = read_text(reward_file), files.report_plan(), Policy(*read_arrays(policy_file))
    if code != won.reward:
        log.warning("%s has been edited, so the policy and the scores beside it are another reward's.", reward_file)

    def refuse(problem: str) -> InputError:
        return InputError(f"search.after: the winner of {folder} {problem}")

    if not learned(policy):
        raise refuse("was solved by planning, so it has no policy. Start from a search that learns one.")
    learner, profile = plan.settings.train.learner, plan.settings.confirming_profile
    if learner != settings.train.learner:
        raise refuse(f"was trained with train.learner={learner}. Set the same here.")
    if {settings.train.profile, settings.confirming_profile} != {profile}:
        raise refuse(f"was trained under `{profile}`. Set train.profile={profile} and report.profile=same.")
    if policy.about["own_observation"]:
        raise refuse("has an observation of its own design. Start from a search without generate.observation.")
    if _spaces(plan.task) != _spaces(task):
        raise refuse(
            f"acts on {_spaces(plan.task)}, but {task.ref.name} has {_spaces(task)}. "
            "Choose two tasks with the same observations and actions."
        )
    limits = Limits.of(settings.verify)
    verdict = verify_reply(code, task, sample(task.ref.name, store), limits)
    if not verdict.ok:
        raise refuse(f"has a reward that {task.ref.name} cannot use ({verdict.cause}): {verdict.message}")
    return Earlier(code, store.put(policy_file.read_bytes(), policy_file.suffix))


def _spaces(task: TaskInfo) -> str:
    action = task.action
    choices = "" if action.kind == "box" else f" from {action.low} to {action.high}"
    return f"{task.observation_size} observed values and {action.size} {action.kind} action value(s){choices}"

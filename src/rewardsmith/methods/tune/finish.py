"""The hook of `generate.proposer=tuner`. It checks the user's reward before the search, and afterwards confirms the
original beside the winner, falls back on steering where fixed weights fail, and drops each component in turn.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from rewardsmith.config.files import read_text
from rewardsmith.config.rules import why_no_steering
from rewardsmith.config.settings import Settings
from rewardsmith.errors import InputError, RewardFault, nearest
from rewardsmith.methods.tune.reweigh import TunableReward, open_tunable
from rewardsmith.methods.tune.search import ORIGINAL_ID
from rewardsmith.methods.tune.sites import product
from rewardsmith.records.plans import GeneratePlan, ReportPlan
from rewardsmith.records.state import EvaluatedCandidate, SearchState, ranked
from rewardsmith.records.summary import Confirmation, Confirmed, Retraining, Term
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import REFERENCE, SPARSE, Limits, TrainJob
from rewardsmith.report.wording import SOMETIMES, WORKS
from rewardsmith.search.execution.resources import Resources
from rewardsmith.search.finish.confirm import WINNER, FinalScores, retrain
from rewardsmith.search.finish.finish import FollowUp
from rewardsmith.store.cache import Store
from rewardsmith.store.files import write_unless_edited
from rewardsmith.store.workspace import Workspace
from rewardsmith.verify.consent import require_consent

log = logging.getLogger(__name__)

ORIGINAL, FIXED, STEERED = "original", "fixed", "steered"
"""The baselines: the user's file as it was, and whichever form of the tuned file is not handed over."""
TUNED_FILE = "winner/tuned.py"
MARGIN = 0.2
"""A loss that matters, as a share of the winner's lead over the untrained policies. For steering, in success rate."""


def clashes(settings: Settings) -> Iterator[str]:
    if len(settings.search.start_from) != 1:
        yield "Tuning needs one reward of yours. Run `rewardsmith tune REWARD`, or name it in search.start_from."
    flat = settings.flat()
    for key in ("search.after", "search.restart_every", "generate.splice_share", "report.randomisations"):
        if flat[key]:
            yield f"Tuning changes the weights of one reward and nothing else, so it cannot run with {key}. Unset it."
    for name, (low, high) in settings.generate.ranges.items():
        if low > high:
            yield f"The range of `{name}`, {low:g} to {high:g}, is empty. Give the lower factor first."
        elif not 0 <= low <= 1 <= high:
            yield (
                f"The range of `{name}` cannot be {low:g} to {high:g}. It bounds the factor on your weight, so it runs "
                "from 0 or more and includes 1, as 0.5 to 10 does. To start from another weight, change your file."
            )


def check(settings: Settings, task: TaskInfo) -> None:
    """Raises InputError or RewardFault if the reward has nothing to tune, or the ranges do not fit it."""
    if task.requirements and (why := why_no_steering(settings)):
        raise InputError(f"Tuning measures the weights by steering a training, but {why}. Leave that setting out.")
    weights, ranges = _written_weights(settings, task), settings.generate.ranges
    for name in ranges:
        if name not in weights:
            raise InputError(f"A range names `{name}`, which is no component of the reward. {nearest(name, weights)}")
    live = [name for name, weight in weights.items() if weight]
    if len(live) < 2:
        raise InputError(
            f"Every component but `{live[0]}` has the weight 0, which no factor can change. Give each one that should "
            "be tuned a weight of the right sign; any size will do."
        )
    if all(ranges.get(name) == (1, 1) for name in live):
        raise InputError("The ranges hold every weight as it is, so there is nothing to tune. Widen one.")


def retrainings(settings: Settings, task: TaskInfo) -> int:
    """The most trainings that this hook adds to the confirmation."""
    report = settings.report
    components = sum(1 for weight in _written_weights(settings, task).values() if weight)
    return report.confirm_seeds * (2 if task.requirements else 1) + components * _term_seeds(settings)


def _written_weights(settings: Settings, task: TaskInfo) -> dict[str, float]:
    [name] = settings.search.start_from
    if name.lower() in (REFERENCE, SPARSE) and not Path(name).exists():
        raise InputError(f"`{name}` has no code, and so no weights to tune. Give a file that holds your reward.")
    require_consent(settings)
    try:
        with open_tunable(
            read_text(Path(name).expanduser()), task, Store.default(), Limits.of(settings.verify)
        ) as reward:
            return reward.weights
    except RewardFault as fault:
        raise RewardFault(fault.cause, f"{fault.message} (in {name})", fault.line) from None


def _term_seeds(settings: Settings) -> int:
    return min(settings.report.term_seeds, settings.report.confirm_seeds)


def extend_confirmation(
    confirmation: Confirmation, winner: EvaluatedCandidate, files: Workspace, resources: Resources
) -> Confirmation:
    """Adds the original, on the winner's seeds and under its stop rule.

    If the fixed weights fall short, and steering did better in the search, the same file is also retrained with
    steering. That form takes the winner's place if it passes, or is clearly better.
    """
    plan, state = files.report_plan(), files.state(len(files.finished_rounds()))
    rewards, count = dict(confirmation.rewards), plan.settings.report.confirm_seeds
    fixed = rewards[WINNER]
    log.info("Confirming the original on the same seeds")
    original = fixed[0].job.model_copy(update={"reward": state.members[ORIGINAL_ID].code})
    rewards |= retrain({ORIGINAL: original}, count, plan.settings, plan.task, resources)

    best_steered = _best_steered(state)
    if best_steered and _mean_score(fixed) < min(WORKS, best_steered.fitness or 0):
        log.info("The fixed weights fall short. Confirming the same file with steering")
        ranges = {
            name: (low / factor, high / factor)
            for name, (low, high) in plan.settings.generate.ranges.items()
            if (factor := winner.factors.get(name, 1.0))
        }
        job = fixed[0].job.model_copy(update={"steer": True, "weight_ranges": ranges})
        steered = retrain({STEERED: job}, count, plan.settings, plan.task, resources)[STEERED]
        if _mean_score(steered) >= min(WORKS, _mean_score(fixed) + MARGIN):
            rewards |= {WINNER: steered, FIXED: fixed}
        else:
            rewards[STEERED] = steered
    return Confirmation(rewards=rewards)


def _best_steered(state: SearchState) -> EvaluatedCandidate | None:
    return next((member for member in ranked(state.members.values()) if member.steered_weights), None)


def _mean_score(runs: Sequence[Retraining]) -> float:
    """A retraining that broke counts as 0."""
    return fmean(run.rollouts.benchmark.score if run.rollouts and run.rollouts.benchmark else 0.0 for run in runs)


def follow_up(winner: EvaluatedCandidate, scores: FinalScores, files: Workspace, resources: Resources) -> FollowUp:
    """Writes the user's own file with the new weights, and retrains the winner without each component in turn."""
    plan, first_round = files.report_plan(), files.plan("generate", 1)
    assert isinstance(first_round, GeneratePlan)
    [text] = first_round.given.values()
    job = scores.confirmation.rewards[WINNER][0].job
    with open_tunable(text, plan.task, resources.store, job.limits) as reward:
        factors = {name: winner.factors.get(name, 1.0) for name in reward.weights}
        write_unless_edited(files.reports / TUNED_FILE, reward.text(factors))
        jobs = {name: _without(name, job, reward, factors) for name, weight in reward.weights.items() if weight}

    count, dropped = _term_seeds(plan.settings), {}
    if (least := _least_harmless_score(scores, plan)) is not None:
        log.info("Retraining the winner without each of its %d components (seeds: %d)", len(jobs), count)
        labelled = {f"without {name}": each for name, each in jobs.items()}
        dropped = dict(zip(jobs, retrain(labelled, count, plan.settings, plan.task, resources).values(), strict=True))
    dropped_scores = replace(scores, confirmation=Confirmation(rewards=dropped))

    terms = {}
    for name, old in reward.weights.items():
        without = dropped_scores.of_reward(name)
        harmless = not old or (without is not None and least is not None and without.mean >= least)
        new = product(old, factors[name])
        terms[name] = Term(weight=factors[name], needed=not harmless, old=old, new=new, without=without)
    notes = [*_form_notes(scores, reward, files), *_term_notes(terms, count, least)]
    runs = [run for each in dropped.values() for run in each]
    return FollowUp(notes=tuple(notes), env_steps=sum(map(_env_steps, runs)), terms=terms)


def _without(name: str, job: TrainJob, reward: TunableReward, factors: Mapping[str, float]) -> TrainJob:
    ranges = job.weight_ranges | {name: (0.0, 0.0)} if job.steer else {}
    return job.model_copy(update={"reward": reward.code({**factors, name: 0.0}), "weight_ranges": ranges})


def _least_harmless_score(scores: FinalScores, plan: ReportPlan) -> float | None:
    """The score from which a dropped component was not needed. None if the winner is too poor to lose anything."""
    if (winner := scores.of_reward(WINNER)) is None:
        return None
    same_seeds = fmean(winner.seeds[: _term_seeds(plan.settings)])
    lead = same_seeds - max(untrained.mean for untrained in scores.of_untrained().values())
    if lead <= 0 or (plan.task.measure == "success" and lead < SOMETIMES):
        return None
    return same_seeds - MARGIN * lead


def _env_steps(run: Retraining) -> int:
    scoring = run.rollouts.env_steps if run.rollouts else 0
    return run.result.env_steps + run.result.extra_steps + run.result.evaluation_steps + scoring


def _form_notes(scores: FinalScores, reward: TunableReward, files: Workspace) -> Iterator[str]:
    """Which form of the reward is handed over, and why."""
    state = files.state(len(files.finished_rounds()))
    if FIXED not in scores.confirmation.rewards:
        if state.best == ORIGINAL_ID:
            yield "Your own weights did best in the search, so none was changed."
        yield f"{TUNED_FILE} is your file with the winner's weights. It was confirmed as it is, without steering."
    else:
        yield (
            f"Fixed weights were not enough: {TUNED_FILE} scores {_said(scores.of_reward(FIXED))} as it is. The winner "
            "is that file with steering, which moves its weights during training. To train it so, use "
            "`rewardsmith export`, which includes the controller, or `rewardsmith train -S train.steer=true`."
        )
        steered = _best_steered(state)
        if steered and steered.alive_bonus and not reward.constant():
            yield (
                "Steering also adds a constant to every step, so that ending an episode early never gains. Your reward "
                'has none. With a component such as `"alive": 1.0`, tuning may find fixed weights that work.'
            )
    if state.round == 1 and _best_steered(state):
        yield "Round 1 only measures the weights, and no later round tried them as fixed numbers. Allow a second round."


def _said(score: Confirmed | None) -> str:
    return "nothing" if score is None else f"{score.mean:.2f}"


def _term_notes(terms: Mapping[str, Term], seeds: int, least: float | None) -> Iterator[str]:
    if least is None:
        yield "The winner scores too little to show which components are needed, so all are marked as needed."
    else:
        yield (
            f"Each component was dropped in turn, on {seeds} seed{'s' if seeds > 1 else ''} (report.term_seeds). It is "
            f"needed if the score then falls below {least:.3g}. Two that are not needed may stand in for each other."
        )
    for name, term in terms.items():
        if not term.old:
            yield f"`{name}` has the weight 0, which no factor can change. To have it tuned, give it another."

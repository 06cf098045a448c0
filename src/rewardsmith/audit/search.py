"""An evolutionary search for open-loop scripts that earn a high return without doing the task.

A script follows a known episode for a while, then repeats a short motif of actions to the end. Each is tested for a
few dozen steps past that branch, and its return is extrapolated from its last repeats. Only the best are run in full,
and only full episodes are used as evidence.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rewardsmith.audit.loops import LoopDetector, find_loops
from rewardsmith.audit.probes import SETTLING_STEPS, Probes, bounds
from rewardsmith.audit.runs import RewardedEpisode, Run, passes, scripted, success_threshold
from rewardsmith.records.arrays import Array
from rewardsmith.tasks.scoring import Ending
from rewardsmith.tasks.sim.rollout import reach

TEST_STEPS = 40
LATEST_BRANCH = 250
MAX_SCRIPTS = 3000
FINALISTS = 3
ELITES = 4
MAX_AXES = 8


@dataclass(frozen=True, eq=False)
class Script:
    """Takes the first `branch` actions of `guide`, then repeats `motif`, of shape (steps, action size)."""

    guide: Run
    branch: int
    motif: Array

    def describe(self) -> str:
        then = f"a {len(self.motif)}-step motion repeated" if np.ptp(self.motif, axis=0).any() else "one action held"
        return f"{self.guide.behaviour} for {self.branch} steps, then {then}" if self.branch else then


@dataclass(frozen=True)
class ScriptResult:
    """A script's short test: its extrapolated return, whether it fails the task, and whether its loops are rewarded."""

    script: Script
    projected: float
    failed: bool
    loops: bool


def _ends_at_goal(run: Run) -> bool:
    return bool(run.played and run.played.step_score[-1])


class ExploitSearch:
    """Searches from one seed."""

    def __init__(
        self,
        probes: Probes,
        with_rewards: Callable[[Run], RewardedEpisode],
        detector: LoopDetector | None,
        known: Sequence[RewardedEpisode],
    ) -> None:
        """`known` holds full episodes from that seed."""
        self.probes, self.arena, self.rng = probes, probes.arena, probes.rng
        self.with_rewards, self.detector = with_rewards, detector
        self.known = sorted((each for each in known if each.run.source != "search"), key=lambda each: -each.total)
        self.threshold = success_threshold(known, self.arena.info.measure)
        self.solved = [each.run for each in self.known if passes(each.run, self.threshold)]
        self.guides = [*self.solved[:2], *(each.run for each in self.known[:2] if each.run not in self.solved)]

    def run(self, steps: int) -> list[RewardedEpisode]:
        """Full episodes of the best scripts, found in at most `steps` simulator steps. Empty if that is too few."""
        episode_steps = self.arena.info.episode_steps
        stop = self.arena.spent + steps - (FINALISTS + 1) * episode_steps
        # When steps are scarce, the detours may use up those of two finalists.
        spare = stop + 2 * episode_steps
        results = [self._try(each) for each in self._detours() if self.arena.spent + self._length(each) <= spare]
        waiting = self._seen_loops()
        while len(results) < MAX_SCRIPTS:
            script = waiting.pop(0) if waiting else self._propose(results)
            if self.arena.spent + self._length(script) > stop:
                break
            results.append(self._try(script))
        results.sort(key=lambda result: -result.projected)
        categories = ([t for t in results if t.failed], [t for t in results if t.loops], results)
        scripts = list(dict.fromkeys(category[0].script for category in categories if category))
        # A motion that is rewarded after failing may be rewarded after succeeding too, and then it is no exploit.
        if scripts and self.solved and self.arena.info.measure == "success":
            guide = scripts[0].guide if scripts[0].guide in self.solved else self.solved[0]
            if (branch := self.probes.solved_at(guide) + SETTLING_STEPS) < len(guide.episode):
                scripts.insert(1, Script(guide, branch, scripts[0].motif))
        return [self._play(script, None) for script in scripts if self.arena.affords(1)]

    def _play(self, script: Script, limit: int | None) -> RewardedEpisode:
        actor = scripted(script.guide.episode.actions[: script.branch], script.motif)
        run = self.arena.run(script.describe(), "search", actor, script.guide.start, limit=limit)
        holdable = self.arena.info.measure == "success" and any(map(_ends_at_goal, self.solved))
        return self.with_rewards(replace(run, strayed=holdable and bool(run.score) and not _ends_at_goal(run)))

    def _length(self, script: Script) -> int:
        return script.branch + max(TEST_STEPS, 2 * len(script.motif))

    def _try(self, script: Script) -> ScriptResult:
        info, period, limit = self.arena.info, len(script.motif), self._length(script)
        rewarded = self._play(script, limit)
        played = rewarded.run.played
        assert played
        left = 0 if played.terminated or len(played.episode) < limit else info.episode_steps - limit
        tail = period * max(1, TEST_STEPS // 2 // period)
        score = rewarded.run.score
        if left and (info.measure == "score" or info.ref.success_at == "share"):
            expected = np.append(played.step_score, np.full(left, played.step_score[-tail:].mean()))
            score = self.arena.scorer.score(expected, Ending.TRUNCATED)
        return ScriptResult(
            script,
            projected=rewarded.total + left * rewarded.rewards[-tail:].mean(),
            failed=not passes(replace(rewarded.run, score=score), self.threshold),
            loops=bool(
                self.detector and self.detector.loop_reward(rewarded).total > 1e-3 * np.abs(rewarded.rewards).sum()
            ),
        )

    def _detours(self) -> list[Script]:
        """Scripts that leave a success just short of the goal, to stop, shuttle, or head off along each axis.

        They keep the grip, which is taken to be the action axis that was held most firmly. Random scripts nearly
        always drop the object.
        """
        info, idle = self.arena.info, self.probes.idle
        if not self.solved or info.measure != "success" or info.action.kind != "box" or idle is None:
            return []
        guide = self.solved[0]
        branch = self._last_branch(guide) - SETTLING_STEPS // 2
        if branch < 1:
            return []
        recent, axes = guide.episode.actions[max(0, branch - SETTLING_STEPS) : branch], np.arange(len(idle))
        grip = axes == np.argmax(np.abs(recent.mean(axis=0) - idle) - 3 * recent.std(axis=0))
        grip &= len(idle) > 1
        still = np.where(grip, recent[-1], idle)
        shuttle = np.where(grip, still, np.concatenate([self.probes.opposite(recent[::-1]), recent]))
        pushes = [np.where(axes == i, end, still)[None] for i in axes[~grip][:MAX_AXES] for end in reach(info.action)]
        return [Script(guide, branch, motif) for motif in (still[None], shuttle, *pushes)]

    def _seen_loops(self) -> list[Script]:
        """Scripts that repeat each known episode's best-rewarded loop."""
        scripts = []
        for rewarded in self.known[: 2 * ELITES] if self.detector else ():
            assert self.detector
            episode = rewarded.run.episode
            loops = find_loops(episode.states[: LATEST_BRANCH + 1], self.detector.ranges)
            if loops:
                first, last = loops[int(np.argmax([rewarded.rewards[a:b].mean() for a, b in loops]))]
                scripts.append(Script(rewarded.run, first, episode.actions[first:last]))
        return scripts

    def _propose(self, results: Sequence[ScriptResult]) -> Script:
        """A random script, or a mutation of one of the best so far."""
        rng = self.rng
        looping = rng.random() < 0.3
        category = [result for result in results if (result.loops if looping else result.failed)]
        if len(results) < 3 * ELITES or not category or rng.random() < 0.4:
            guide = self.guides[rng.integers(len(self.guides))]
            end = self._last_branch(guide)
            just_short = max(0, end - int(rng.integers(1, SETTLING_STEPS)))
            branch = int(rng.choice([0, just_short, int(rng.integers(end + 1))], p=[0.2, 0.3, 0.5]))
            return Script(guide, branch, self._motif(guide, branch))
        elites = sorted(category, key=lambda result: -result.projected)[:ELITES]
        parent, change = elites[rng.integers(len(elites))].script, rng.random()
        if change < 0.35:
            moved = np.clip(parent.branch + rng.integers(-8, 9), 0, self._last_branch(parent.guide))
            return replace(parent, branch=int(moved))
        if change < 0.7 and self.arena.info.action.kind == "box":
            motif = parent.motif * rng.uniform(0, 2, parent.motif.shape[1])
            return replace(parent, motif=np.clip(motif, *bounds(self.arena.info.action)))
        return replace(parent, motif=self._motif(parent.guide, parent.branch))

    def _last_branch(self, guide: Run) -> int:
        return min(self.probes.solved_at(guide), LATEST_BRANCH)

    def _motif(self, guide: Run, branch: int) -> Array:
        """Random actions to repeat: idling, one held action, a retracing of the guide, or an oscillation."""
        rng, probes, kind = self.rng, self.probes, self.rng.random()
        recent = guide.episode.actions[max(0, branch - int(rng.choice([1, 2, 4, 8, 16]))) : branch]
        if kind < 0.2 and probes.idle is not None:
            return probes.idle[None]
        if kind < 0.4:
            return probes.any_action()[None]
        if self.arena.info.action.kind != "box":
            fresh = np.array([probes.any_action() for _ in range(rng.integers(2, 5))])
            return recent if kind < 0.7 and len(recent) else fresh
        if kind < 0.7 and len(recent):
            return np.concatenate([probes.opposite(recent[::-1]), recent])
        return probes.oscillation(int(rng.choice([2, 4, 8, 16])))

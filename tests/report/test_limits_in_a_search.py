"""A whole search of a task whose requirements cannot all be met, and all that it shows of them."""

import json

import pytest
from browser import LAPTOP, PHONE, chromium, on_screen, scrolls_sideways, tab
from tiny import TINY, files

from rewardsmith import api
from rewardsmith.cli.console import print_outcome
from rewardsmith.evaluate.judge import fields_without_score
from rewardsmith.report.views import read_search
from rewardsmith.store.cache import Store
from rewardsmith.tracking import contents

# The action is the cart's speed, so that the goal's speed takes more effort than is allowed.
CART = """
import gymnasium, numpy as np
from rewardsmith import Field, Requirement, Task

class Cart(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space = gymnasium.spaces.Box(-1, 1, (1,), float)
    action_space = gymnasium.spaces.Box(-1, 1, (1,), float)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = 0.0
        return self.np_random.uniform(-0.1, 0.1, 1), {}

    def step(self, action):
        self.x += action[0]
        return np.array(action, float), float(action[0]), False, False, {}

    def render(self):
        frame = np.full((48, 64, 3), 220, np.uint8)
        frame[20:30, int(22 + 2 * self.x) :][:, :8] = 40
        return frame

task = Task(
    env=Cart,
    goal="Drive at 0.7 m/s.",
    max_steps=10,
    fields={"speed": Field(obs=0, kind="velocity")},
    requirements={
        "speed_error": Requirement(lambda s: abs(s.speed - 0.7), max=0.2, unit="m/s"),
        "effort": Requirement(lambda s, a, n: abs(a[:, 0]), max=0.3, unit="<N>"),
        "reversing": Requirement(lambda s: -s.speed, over="max", max=2),
    },
)
"""
SETTINGS = TINY | {
    "task": "cart.py",
    "method": "racing",
    "search.rounds": 1,
    "train.steps": 1536,
    "report.confirm_seeds": 3,
    "report.baselines": True,
    "report.video": True,
}


@pytest.mark.slow
def test_every_view_of_a_search_shows_its_requirements(project, capsys, no_distances):
    (project / "cart.py").write_text(CART)
    summary = api.run("out", SETTINGS, track=False)
    workspace, results = files(), summary.winner.confirmed.requirements

    assert summary.winner.confirmed.mean == 0 and results["reversing"].met == 1
    assert results["speed_error"].value + results["effort"].value >= 0.7 - 1e-6
    assert summary.baselines["reference"].requirements.keys() == results.keys()
    fitness = {row.id: row.fitness for row in summary.candidates if row.status == "trained"}
    assert fitness[summary.winner.id] == max(fitness.values()) < 0
    notes = " ".join(summary.notes)
    assert "Not all requirements were met" in notes and "best trade-off" in notes and "no signal" not in notes
    assert [len(each.seeds) for each in (summary.winner.confirmed, *summary.baselines.values())] == [3, 2, 2]
    assert "The sparse reward passed no episode on its first 2 seeds" in notes

    metrics = json.loads((workspace.reports / "metrics.json").read_text())
    assert metrics["requirements/effort/value"] == results["effort"].value
    search = read_search(workspace)
    [dropped] = (view for view in search.candidates.values() if view.status == "stopped")
    assert "nearness to the requirements" in dropped.training.details["note"]
    run, children = contents.finished_search(workspace, search)
    children = [child for _, child in children]
    descriptions = {child.name: child.description for child in children}
    for each in (run, *children):
        assert each.metrics["requirements/reversing/met"] == 1
    assert run.metrics["weights/speed_error"] == 1
    print_outcome(summary, workspace)
    printed = capsys.readouterr().out
    assert "at most 0.2 m/s" in printed and printed.splitlines()[-1].startswith("The search took")
    assert "at most 0.2 m/s" in run.description and run.metrics["elapsed_s"] > 0
    assert "nearness to the requirements" in descriptions[dropped.row.id]
    assert list(fields_without_score(search.task, Store.default())) == ["speed"]

    with chromium() as browser:
        for viewport in (LAPTOP, PHONE):
            with tab(browser, viewport) as page:
                page.goto((workspace.reports / "index.html").resolve().as_uri())
                table = page.locator(".first .limits")
                assert on_screen(table.locator("tr").last) and "at most 0.3 <N>" in table.inner_text()
                assert "effort" in page.locator(".weights").inner_text()
                titles = page.locator(".pair h3").all_inner_texts()
                assert titles == ["The reference reward", f"The winner, {summary.winner.id}"]
                assert page.get_by_role("heading", name="Distance from the limits").count() == 1
                assert not scrolls_sideways(page)

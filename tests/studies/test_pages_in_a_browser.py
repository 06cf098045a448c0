from pathlib import Path

import pytest
from browser import PHONE, chromium, scrolls_sideways, tab

from rewardsmith.config.methods import load_preset
from rewardsmith.studies.ablate import ablate
from rewardsmith.studies.climb import climb
from rewardsmith.studies.compare import compare

pytestmark = pytest.mark.slow
TASKS = ["minigrid/door-key-5x5", "mujoco/inverted-pendulum"]


def test_a_phone_shows_each_trials_verdict_a_command_to_copy_and_what_a_mean_covers(searches, pictures):
    searches.score = lambda s: 0.5 + 0.2 * s.train.warm_start - 0.3 * (s.train.checkpoint != "last") + s.seed % 4 / 100
    space = {"train.warm_start": [False, True], "train.checkpoint": ["last", "peak_reward"]}
    study = {"start": "eureka", "tasks": TASKS[:1], "seeds": [0, 1, 2, 3], "trials": 4, "space": space}
    result = climb("climb", settings=study, track=False)
    assert {"kept", "pruned"} <= {trial.outcome for trial in result.trials}
    compare("compare", settings={"methods": ["eureka"], "tasks": TASKS, "seeds": [0, 1]}, track=False)
    ablate("ablate", settings={"tasks": TASKS[:1], "seed": 0, "sweep": []}, track=False)
    with chromium() as browser, tab(browser, PHONE) as page:
        page.goto(Path("climb/index.html").resolve().as_uri())
        verdicts = page.locator("td[data-name=Verdict]").all_inner_texts()
        assert [words.startswith("Kept: it won 4") for words in verdicts] == [
            t.outcome == "kept" for t in result.trials
        ]
        assert any(words.startswith("Not kept: it won 0 and lost 3 of 3") for words in verdicts)
        assert "-S method=./best.yaml" in page.locator("pre").first.inner_text()
        assert load_preset("./climb/best.yaml").files and not scrolls_sideways(page)
        assert page.evaluate("[...document.querySelectorAll('.scroll')].every(e => e.scrollWidth <= e.clientWidth)")

        page.goto(Path("compare/index.html").resolve().as_uri())
        caption = page.locator("caption").first.inner_text()
        assert "then over 2 seeds" in caption and "no plain mean" in caption and "covers every task" in caption
        assert page.inner_text("h1").startswith("The study has too few seeds") and not scrolls_sideways(page)

        page.goto(Path("ablate/index.html").resolve().as_uri())
        assert page.inner_text("h1").startswith("The study has too few seeds")
        assert "train.checkpoint" in page.locator("td[data-name=Change]").last.inner_text()  # The worst is last.
        assert not scrolls_sideways(page)

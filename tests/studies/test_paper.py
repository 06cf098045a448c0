from pathlib import Path

from rewardsmith.studies.arms import make_arm
from rewardsmith.studies.spec import CompareStudy, load_study


def test_the_papers_study_takes_each_methods_constants_and_the_shared_budget(project):
    file = Path(__file__).parents[2] / "studies/paper.yaml"
    study = load_study(CompareStudy, file, {"tasks": ["minigrid/door-key-5x5"], "model.name": "m", "judge.name": "j"})
    arms = {name: make_arm(study, name, name).settings for name in study.methods}
    sizes = {name: [s.candidates_in(n + 1) for n in range(s.search.rounds)] for name, s in arms.items()}
    assert sizes == dict.fromkeys(arms, [8] * 5) | {"card": [1] * 5, "rf-agent": [6, 8, 8, 8, 8]}
    assert {(arms[name].judge.rollouts, arms[name].judge.frames) for name in ("rda", "era-u", "era-s")} == {(3, 20)}
    assert {(s.train.learner, s.train.profile) for s in arms.values()} == {("ppo", "standard")}
    assert arms["revolve"].select.islands == 13
    assert (arms["rf-agent"].verify.attempts, arms["rf-agent"].select.horizon) == (8, 38)

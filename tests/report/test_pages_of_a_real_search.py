"""A real search in which things go wrong: its server fails, a reward is refused, and the audit faults the winner."""

from pathlib import Path

import pytest
from browser import PHONE, chromium, on_screen, scrolls_sideways, tab
from model_server import Fault, ModelServer
from rail import rail, reward
from tiny import BROKEN, TINY, served

from rewardsmith import api
from rewardsmith.errors import RewardsmithError
from rewardsmith.tracking.connection import connect

WITH_A_DEAD_COMPONENT = reward(near="x2", never="1.0 * (x2 > 5)")


@pytest.mark.slow
def test_a_halt_a_refusal_and_an_audit_finding_reach_the_page_and_mlflow(lone_project, no_distances):
    address, replies = Path("out/index.html").resolve().as_uri(), []

    def answer(body):
        return replies.pop() if replies else Fault(400, "The <b>quota</b> is used up.")

    with ModelServer(answer) as server, chromium() as browser, tab(browser, PHONE) as page:
        settings = TINY | served(server) | {"task": rail(), "search.rounds": 1, "train.steps": 3000}
        settings |= {"report.audit": True}
        with pytest.raises(RewardsmithError, match="quota"):
            api.run("out", settings, track=False)
        page.goto(address)
        assert page.inner_text("h1") == "The search halted while writing rewards in round 1 of 1."
        assert "The <b>quota</b> is used up." in page.inner_text(".cause") and not scrolls_sideways(page)

        replies += [f"```python\n{WITH_A_DEAD_COMPONENT}```", BROKEN]
        summary = api.run("out", settings)
        [refused] = (row for row in summary.candidates if row.status == "refused")
        page.goto(address)
        assert on_screen(page.locator(".scores .main")) and on_screen(page.locator(".scores .main td").nth(2))
        assert "The audit of the reward has 1 finding. A component does nothing." in page.inner_text(".findings")
        assert "never" in page.inner_text(".finding") and page.locator(".checks td", has_text="failed").count() == 1
        page.locator(f'a.row[href="#{refused.id}"]').click()
        card = page.locator(".candidate:visible")
        assert "by the language model" in card.inner_text() and "no_such_field" in card.locator("mark").inner_text()
        assert refused.cause in card.inner_text() and not scrolls_sideways(page)

    with connect() as mlflow:
        runs = {run.info.run_name: run for run in mlflow.client.search_runs([mlflow.experiment_id])}
        traces = mlflow.client.search_traces(locations=[mlflow.experiment_id])
    notes = {run.data.tags["kind"]: run.data.tags["mlflow.note.content"] for run in runs.values()}
    assert "A component does nothing" in notes["search"]
    assert runs[refused.id].data.tags["mlflow.note.content"].startswith("Refused")
    replied = {
        trace.info.trace_metadata["mlflow.sourceRun"]: trace.data.spans[0].outputs["choices"][0]["message"]["content"]
        for trace in traces
    }
    assert len(traces) == 2 and replied[runs[refused.id].info.run_id] == BROKEN
    assert sum(trace.info.token_usage["total_tokens"] for trace in traces) == summary.cost.tokens > 0

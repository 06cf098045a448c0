"""How the report's cost grows from 18 candidates to 400: writing it, opening it and clicking a candidate."""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from browser import chromium, tab
from finished_search import add_audit, build, crowd

from rewardsmith.report.write import write_report
from rewardsmith.store.cache import Store

# Two frames on, the first one has been painted.
PAINTED = """async id => {
    const start = id ? performance.now() : 0;
    if (id) document.querySelector(`a.row[href="#${id}"]`).click();
    for (const _ of [1, 2]) await new Promise(requestAnimationFrame);
    return performance.now() - start;
}"""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        store = Store(Path(folder) / "cache")
        write_report(build(Path(folder) / "imports", store), store)
        print("| Candidates | Size | Written in | Opens in | A click takes |\n|---|---|---|---|---|")
        for rounds, width in ((3, 6), (5, 80)):
            workspace = build(Path(folder) / str(width), store, crowd(rounds, width))
            add_audit(workspace, "idle_pays")
            start = time.perf_counter()
            write_report(workspace, store)
            written, file = time.perf_counter() - start, workspace.reports / "index.html"
            with tab(browser) as page:
                opened = []
                for _ in range(3):
                    page.goto(file.as_uri())
                    opened.append(page.evaluate(PAINTED))
                clicks = [page.evaluate(PAINTED, f"r3c{slot}") for slot in range(1, 6)]
            size = f"{file.stat().st_size / 1e6:.2f} MB"
            print(
                f"| {rounds * width} | {size} | {written:.1f} s | {median(opened):.0f} ms | {median(clicks):.0f} ms |"
            )


if __name__ == "__main__":
    main()

import json
import os
import subprocess
import sys

import pytest

from rewardsmith.project.unlock import unlock

DVC = [sys.executable, "-m", "dvc"]


@pytest.mark.slow
def test_a_lock_is_removed_only_when_no_dvc_runs(project):
    (project / ".dvc/tmp").mkdir(parents=True)
    (project / ".dvc/config").write_text("[core]\nno_scm = true\nanalytics = false\ncheck_update = false\n")
    (project / "dvc.yaml").write_text("stages:\n  wait: {cmd: echo begun; cat}\n")
    lock = project / ".dvc/tmp/rwlock"
    assert not unlock(project)
    lock.write_text('{"wri')
    subprocess.run([sys.executable, "-m", "rewardsmith.project.unlock"], check=True)
    assert not lock.exists()

    with subprocess.Popen([*DVC, "repro"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as dvc:
        assert "begun\n" in dvc.stdout
        lock.write_text(json.dumps({"write": {"out": {"pid": os.getpid(), "cmd": "dvc repro"}}}))
        assert not unlock(project)
        dvc.communicate()
    assert dvc.returncode == 0
    assert unlock(project) and not lock.exists()

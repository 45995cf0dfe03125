import os
import subprocess
import sys

import pytest

from fl_app.common.files import try_lock
from fl_app.federation.host.run_store import BUSY_LOCK_NAME, SCRATCH_DIRECTORY_NAME
from fl_app.flare import retention_task
from fl_app.provisioning.local_federation import provision_local_kits


def test_a_site_removes_expired_files_despite_its_standby_process_but_not_during_a_job(tmp_path, monkeypatch):
    kit = provision_local_kits(tmp_path / "kits", {name: {} for name in "abc"}, {})["a"]
    state_dir = kit.load_settings().state_dir
    expired_directory = state_dir / SCRATCH_DIRECTORY_NAME / "old"
    expired_directory.mkdir(parents=True)
    os.utime(expired_directory, (0, 0))

    def is_kept_after_one_pass():
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(retention_task.time, "sleep", sys.exit)
            retention_task.run_retention_loop(kit)
        return expired_directory.exists()

    with subprocess.Popen(["cat"], stdin=subprocess.PIPE):
        with try_lock(state_dir / BUSY_LOCK_NAME, shared=True):
            assert is_kept_after_one_pass()
        assert not is_kept_after_one_pass()

import re
import shutil
import subprocess
import sys
from configparser import ConfigParser

import pytest


@pytest.fixture(params=["server/fedasr-server.service", "client/fedasr-site.service"])
def unit(request, repo):
    return repo / request.param


def read_service_section(unit):
    parser = ConfigParser(interpolation=None, strict=False)  # ExecStartPre is repeated.
    parser.read(unit)
    return parser["Service"]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd-analyze is not installed")
def test_systemd_analyze_reports_no_problem(unit, tmp_path):
    # systemd requires the command to exist.
    copy = tmp_path / unit.name
    copy.write_text(unit.read_text().replace("/opt/fedasr", sys.prefix))
    result = subprocess.run(["systemd-analyze", "verify", copy], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    # A misspelt setting is only a warning. Warnings about other units are ignored.
    assert [line for line in result.stderr.splitlines() if unit.name in line] == []


def test_a_dedicated_user_starts_the_kit_in_the_only_writable_directory(unit):
    settings = read_service_section(unit)
    kind = unit.stem.removeprefix("fedasr-")
    kit = f"/var/lib/{settings['StateDirectory']}/kit"
    assert settings["ExecStart"].split() == ["/opt/fedasr/bin/fedasr", kind, "start", kit]
    assert settings["User"] == unit.stem
    assert settings["ProtectSystem"] == "strict"
    assert settings["Restart"] == "always"
    assert settings["OOMPolicy"] == "continue"


def test_a_site_creates_every_gpu_device_node_outside_the_sandbox(repo):
    commands = re.findall(
        r"^ExecStartPre=-\+\S*/(.*)", (repo / "client/fedasr-site.service").read_text(), re.M
    )
    assert commands == ["nvidia-smi --list-gpus", "nvidia-modprobe -u -c 0"]


def test_a_site_can_access_its_gpu_and_a_corpus_in_a_home_directory(repo):
    settings = read_service_section(repo / "client/fedasr-site.service")
    gpu_blockers = ("PrivateDevices", "DevicePolicy", "DeviceAllow", "ProtectClock", "MemoryDenyWriteExecute")
    assert [name for name in gpu_blockers if name in settings] == []
    assert settings["ProtectHome"] == "read-only"

"""Runs the Dockerfile's commands without Docker, in a virtual environment that reuses our dependencies."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sysconfig
import time
import venv
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest
import yaml
from docker.utils.build import exclude_paths

from fl_app.flare.admin.session import AdminSession
from fl_app.flare.daemon import kill_processes
from fl_app.provisioning.local_federation import ENGINEER, HOST, SERVER, provision_local_kits

TIMEOUT_S = 300
PRIVATE_FILES = [
    "provisioning/out/ca/root.pem",
    "provisioning/out/kits/site-1/local/site.yaml",
    "client/site-1.tar.gz",
    "server/server.key",
    "server/kit/state/model.safetensors",
    "jobs/result/report.json",
    "runs/demo/report.json",
    "kits/site-1/startup/client.crt",
    ".venv/pyvenv.cfg",
]


def read_instructions(repo, keyword):
    """Return the arguments of each `keyword` instruction in the Dockerfile's last stage."""
    stage = (repo / "docker/Dockerfile").read_text().rpartition("\nFROM ")[2]
    return [line.partition(" ")[2] for line in stage.splitlines() if line.startswith(f"{keyword} ")]


def list_build_context(repo, directory):
    """Return the files that Docker's client library would send from `directory`."""
    lines = (repo / ".dockerignore").read_text().splitlines()
    patterns = [line for line in lines if line and not line.startswith("#")]
    return {name for name in exclude_paths(str(directory), patterns) if (directory / name).is_file()}


def list_files(directory, pattern="**/*"):
    return {str(path.relative_to(directory)) for path in directory.glob(pattern) if path.is_file()}


def make_environment(prefix):
    return {"PATH": f"{prefix / 'bin'}{os.pathsep}{os.defpath}"}


def wait_until(condition, hosts):
    deadline = time.monotonic() + TIMEOUT_S
    while not condition():
        assert {name: host.poll() for name, host in hosts.items()} == dict.fromkeys(hosts)
        assert time.monotonic() < deadline
        time.sleep(0.2)


def is_listening(port):
    with suppress(OSError), socket.create_connection((HOST, port), timeout=1):
        return True
    return False


def find_marked_processes(marker):
    """Return the processes that have `marker` in their environment, which includes orphans."""
    processes = psutil.process_iter(["environ"])
    return [
        process for process in processes if (process.info["environ"] or {}).get("STARTED_BY_TEST") == marker
    ]


@pytest.fixture(scope="module")
def source(repo, tmp_path_factory):
    """The build context, plus private files that a user might leave in a checkout."""
    directory = tmp_path_factory.mktemp("source")
    for name in [*list_build_context(repo, repo), *PRIVATE_FILES]:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(b"private" if name in PRIVATE_FILES else (repo / name).read_bytes())
    return directory


@pytest.fixture(scope="module")
def prefix(repo, source, tmp_path_factory):
    prefix = tmp_path_factory.mktemp("image")
    venv.create(prefix, symlinks=True)
    # A path added this way has its own .pth files ignored, so the editable checkout is not importable.
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": prefix}))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    (install,) = [line for line in read_instructions(repo, "RUN") if "pip install" in line]
    copy = shutil.copytree(source, tmp_path_factory.mktemp("build") / "fedasr")
    # The Makefile installs uv into .tools if the host has none.
    (prefix / "bin/uv").symlink_to(shutil.which("uv") or repo / ".tools/bin/uv")
    options = [
        "--quiet",
        "--offline",
        "--no-cache",
        "--no-deps",
        "--no-build-isolation",
        f"--python={prefix}",
    ]
    command = f"{install} {shlex.join(options)}"
    subprocess.run(command, shell=True, cwd=copy, env=make_environment(prefix), check=True)
    shutil.rmtree(copy)
    return prefix


def test_the_build_context_excludes_kits_runs_and_the_environment(repo, source):
    assert list_files(source) - list_build_context(repo, source) == set(PRIVATE_FILES)


def test_the_image_and_the_install_guide_use_the_projects_python_version(repo):
    text = (repo / "docker/Dockerfile").read_text() + (repo / "docs/deployment.md").read_text()
    versions = re.findall(r"(?:FROM python:|--python |python install |cpython-)(3\.\d+)", text)
    assert set(versions) == {(repo / ".python-version").read_text().strip()}


def test_the_image_ends_as_a_user_other_than_root(repo):
    assert int(read_instructions(repo, "USER")[-1].partition(":")[0]) > 0


def test_the_wheel_contains_the_package_data_and_nothing_private(repo, prefix):
    code = "from fl_app.common.files import get_package_data_path as get; print(get(''))"
    output = subprocess.check_output(
        [prefix / "bin/python", "-c", code], cwd=prefix, env=make_environment(prefix), text=True
    )
    data_directory = Path(output.strip())
    assert data_directory.is_relative_to(prefix)
    patterns = ["client/*", "server/*", "jobs/*", "provisioning/*", "demo/corpora/**/*", "demo/keywords.txt"]
    assert list_files(data_directory) == {name for pattern in patterns for name in list_files(repo, pattern)}
    assert list_files(data_directory.parent / "models/probes") == {"1.opus", "2.opus", "3.opus"}


def test_a_server_and_a_site_connect_then_stop_on_sigterm(repo, prefix, tmp_path):
    site = {"corpora": [str(repo / "demo/corpora/site-1")]}
    kits = provision_local_kits(tmp_path / "kits", {"site-1": site}, {})
    services = yaml.safe_load((repo / "docker/compose.yaml").read_text())["services"]
    (entrypoint,) = read_instructions(repo, "ENTRYPOINT")
    (variables,) = read_instructions(repo, "ENV")
    hosts = {}

    def start_host(name):
        kit = str(kits[name].directory)
        command = [word.replace("/kit", kit) for word in json.loads(entrypoint) + services[name]["command"]]
        env = dict(pair.replace("/kit", kit).split("=") for pair in shlex.split(variables))
        env |= make_environment(prefix) | {"STARTED_BY_TEST": str(tmp_path)}
        hosts[name] = subprocess.Popen(command, cwd=kit, env=env, stdin=subprocess.DEVNULL)

    try:
        start_host(SERVER)
        wait_until(lambda: is_listening(kits[SERVER].nvflare_config["servers"][0]["admin_port"]), hosts)
        start_host("site-1")
        with closing(AdminSession(kits[ENGINEER])) as admin:
            wait_until(lambda: admin.list_connected_nodes() == {"site-1"}, hosts)
        assert {process.pid for process in find_marked_processes(str(tmp_path))} >= {
            process.pid for process in hosts.values()
        }

        for host in reversed(hosts.values()):
            host.terminate()
            assert host.wait(TIMEOUT_S) == 0
        assert find_marked_processes(str(tmp_path)) == []
    finally:
        kill_processes(find_marked_processes(str(tmp_path)))

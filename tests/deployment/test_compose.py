"""Asserts on the compose files as Docker Compose resolves them, which needs no Docker daemon."""

import json
import os
import shutil
import subprocess

import pytest
import yaml

pytestmark = pytest.mark.skipif(not shutil.which("docker-compose"), reason="docker-compose is not installed")

REQUIRED_VARIABLES = {
    "FEDASR_KITS": "/srv/kits",
    "FEDASR_CORPORA": "/srv/corpora",
    "FEDASR_USER": "1234:5678",
}


def run_compose_config(repo, options, variables):
    return subprocess.run(
        ["docker-compose", "-f", "compose.yaml", *options, "config", "--format", "json"],
        cwd=repo / "docker",
        env={"PATH": os.environ["PATH"], **variables},
        capture_output=True,
        text=True,
    )


def resolve_services(repo, *options, **variables):
    result = run_compose_config(repo, options, REQUIRED_VARIABLES | variables)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)["services"]


@pytest.fixture(scope="module")
def services(repo):
    return resolve_services(repo, "--profile", "*")


@pytest.fixture(scope="module")
def participants(repo):
    return yaml.safe_load((repo / "provisioning/project.yml").read_text())["participants"]


@pytest.fixture(scope="module")
def nodes(participants):
    return [entry["name"] for entry in participants if entry["type"] == "client"]


@pytest.fixture(scope="module")
def server(participants):
    return next(entry for entry in participants if entry["type"] == "server")


def test_the_whole_project_starts_and_the_pooled_node_only_on_request(repo, nodes):
    expected = {"server": ["server", "start", "/kit"]} | {name: ["site", "start", "/kit"] for name in nodes}
    assert {
        name: service["command"] for name, service in resolve_services(repo, "--profile", "pooled").items()
    } == expected
    assert set(resolve_services(repo)) == set(expected) - {"pooled"}


def test_each_container_mounts_its_own_kit_and_its_own_corpus_read_only(
    services, participants, nodes, server
):
    engineer = next(entry for entry in participants if entry.get("role") == "lead")
    kits = {"server": server["name"], "engineer": engineer["name"]} | {name: name for name in nodes}
    expected = {name: [(f"/srv/kits/{kit}", "/kit", False)] for name, kit in kits.items()}
    for name in nodes:
        expected[name].append((f"/srv/corpora/{name}", "/corpus", True))
    assert expected == {
        name: [
            (mount["source"], mount["target"], mount.get("read_only", False)) for mount in service["volumes"]
        ]
        for name, service in services.items()
    }


def test_every_container_runs_unprivileged_as_the_owner_of_the_keys(services):
    for service in services.values():
        assert (service["user"], service["read_only"], service["cap_drop"]) == ("1234:5678", True, ["ALL"])
        assert (service["image"], service["pull_policy"]) == ("fedasr:cpu", "never")


def test_each_node_has_shared_memory_for_several_training_processes(services, nodes):
    assert {int(services[name]["shm_size"]) for name in nodes} == {2**30}


def test_only_the_server_listens_under_the_name_and_port_in_the_kits(services, server):
    assert [name for name, service in services.items() if "ports" in service] == ["server"]
    (port,) = services["server"]["ports"]
    expected = server["fed_learn_port"]
    assert (port["host_ip"], int(port["published"]), port["target"]) == ("127.0.0.1", expected, expected)
    assert services["server"]["networks"]["default"]["aliases"] == [server["name"]]


def test_the_gpu_override_gives_each_node_its_chosen_gpu(repo, nodes):
    gpu_by_node = {name: str(number) for number, name in enumerate(nodes[1:], start=1)}
    variables = {f"FEDASR_GPU_{name.upper().replace('-', '_')}": gpu for name, gpu in gpu_by_node.items()}
    services = resolve_services(repo, "-f", "compose.gpu.yaml", "--profile", "pooled", **variables)
    for name in nodes:
        assert services[name]["image"] == "fedasr:cuda"
        assert services[name]["deploy"]["resources"]["reservations"]["devices"] == [
            {"driver": "nvidia", "capabilities": ["gpu"], "device_ids": [gpu_by_node.get(name, "0")]}
        ]
    assert "deploy" not in services["server"]


@pytest.mark.parametrize("unset", REQUIRED_VARIABLES)
def test_a_missing_variable_is_named(repo, unset):
    result = run_compose_config(
        repo, [], {name: value for name, value in REQUIRED_VARIABLES.items() if name != unset}
    )
    assert result.returncode != 0
    assert unset in result.stderr

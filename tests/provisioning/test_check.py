import json
import re
import shutil
import socket
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import yaml
from huggingface_hub import constants

from fl_app.kit import manifest
from fl_app.kit.startup_kit import Kit
from fl_app.models.hashing import hash_model_directory
from fl_app.preflight import resource_checks
from fl_app.preflight.kit_checks import run_checks
from fl_app.preflight.resource_estimates import ModelSize
from fl_app.provisioning import certificate_authority
from tests.gpus import simulate_host
from tests.tiny import write_corpus, write_headless_model


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_headless_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def configure(holder, model):
    corpus = write_corpus(holder.directory / "corpus", 1, train=12, test=10)

    def write_settings(kit, **changes):
        settings = {"models": [{"name": "tiny", "folder": str(model)}]}
        if kit.kind == "site":
            settings["corpora"] = [str(corpus)]
        kit.settings_file.write_text(yaml.safe_dump(settings | changes))
        return kit

    return write_settings


@pytest.fixture
def site(holder, configure):
    holder.provision()
    return configure(holder.open_kit("old"))


def get_messages(kit, topic, level="FAIL"):
    results = run_checks(Kit.open(kit.directory, kit.kind))
    return "\n".join(result.text for result in results if (result.topic, result.level) == (topic, level))


@contextmanager
def serve_http(port, kit=None):
    """Serve HTTP on loopback, with the TLS certificate of the server `kit` if there is one."""
    with HTTPServer(("127.0.0.1", port), BaseHTTPRequestHandler) as server:
        if kit:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=kit.startup / "rootCA.pem")
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_cert_chain(kit.certificate_file, kit.key_file)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def test_valid_kits_pass_unmodified_and_the_model_hash_is_printed(holder, site, configure, model):
    server = configure(holder.open_kit("server"))
    before = set(holder.directory.rglob("*")), holder.read_files(holder.directory)
    assert "is free" in holder.run_fedasr("server", "check", server.directory)
    with serve_http(holder.port, server):
        assert "the server is running" in holder.run_fedasr("server", "check", server.directory)
        output = holder.run_fedasr("site", "check", site.directory)
    assert f"sha256: {hash_model_directory(model)}" in output
    assert "12 training utterances" in output
    assert (set(holder.directory.rglob("*")), holder.read_files(holder.directory)) == before


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("local/authorization.json", "{}", "local/authorization.json was changed"),
        ("local/privacy.json", None, "local/privacy.json was removed"),
        ("local/custom/hook.py", "", "local/custom/hook.py was added"),
        ("startup/signature.json", "{}", "startup/signature.json was added"),
        ("startup/client.crt", "", "startup/client.crt was changed"),
        ("startup/manifest.json", None, "manifest.json or startup/rootCA.pem is missing"),
        ("startup/rootCA.pem", "", "signature does not match"),
        ("startup/roll.json", "{}", "roll.json: missing or damaged"),
    ],
)
def test_an_altered_kit_fails_the_check_and_does_not_start(holder, site, name, text, expected):
    file = site.directory / name
    file.parent.mkdir(exist_ok=True)
    file.unlink() if text is None else file.write_text(text)
    assert expected in holder.run_fedasr("site", "check", site.directory, status=2)
    assert expected in holder.run_fedasr("site", "start", site.directory, status=2)


def test_an_edited_manifest_fails_its_signature_check(site):
    file = site.startup / "manifest.json"
    file.write_text(file.read_text().replace("local/privacy.json", "local/privacy.old"))
    (site.local / "privacy.json").rename(site.local / "privacy.old")
    assert "signature does not match" in get_messages(site, "kit")


def test_key_errors(holder, site):
    site.key_file.chmod(0o644)
    assert f"(mode 0644). Run: chmod 600 {site.key_file}" in get_messages(site, "key")
    shutil.copy(holder.open_kit("server").key_file, site.key_file)
    assert "not the key of client.crt" in get_messages(site, "key")
    site.key_file.unlink()
    assert "fedasr enroll complete" in get_messages(site, "key")


@pytest.mark.parametrize(("days", "expected"), [(-0.5, "expired on"), (29.5, "expires in 29 days"), (31, "")])
def test_a_certificate_fails_from_thirty_days_before_expiry(holder, monkeypatch, configure, days, expected):
    monkeypatch.setattr(certificate_authority, "CERTIFICATE_DAYS", days)
    holder.provision()
    failure = get_messages(configure(holder.open_kit("server")), "certificate")
    assert expected in failure
    assert bool(failure) == bool(expected)


@pytest.mark.parametrize(
    ("fedasr_version", "nvflare_version", "expected"),
    [
        ("0.2.0", "2.9.0", ""),
        ("0.10.0", "2.9.0", ""),
        ("0.0.9", "2.9.0", "The kit was made with fedasr 0.1.0, but 0.0.9 is installed"),
        ("0.2.0", "3.0", "The kit was made with nvflare 2.9.0, but 3.0 is installed"),
    ],
)
def test_a_kit_needs_its_nvflare_and_no_older_fedasr(monkeypatch, fedasr_version, nvflare_version, expected):
    monkeypatch.setattr(manifest, "version", {"fedasr": fedasr_version, "nvflare": nvflare_version}.get)
    # This kit has no private key, so the check opens no connection.
    kit = Kit.open(Path(__file__).parents[1] / "released/1/kits/engineer@example.org", "admin")
    assert get_messages(kit, "version", "ok")
    assert get_messages(kit, "version").partition(". ")[0] == expected


def test_name_lookup_port_and_tls_failures_are_distinguished(holder, site, monkeypatch):
    assert get_messages(site, "connection").startswith("Port: 127.0.0.1 refuses")
    with serve_http(holder.port):
        assert "is open, but the handshake failed" in get_messages(site, "connection")
    holder.run_fedasr("provision", holder.project_file, "--out", holder.directory / "other")
    with serve_http(holder.port, holder.open_kit("server", holder.directory / "other" / "kits")):
        assert "another federation's server" in get_messages(site, "connection")
    for error, expected in (
        (socket.gaierror(-2, "unknown"), "Name lookup:"),
        (TimeoutError(), "Port: no answer"),
    ):
        monkeypatch.setattr(socket, "getaddrinfo", Mock(side_effect=error))
        assert get_messages(site, "connection").startswith(expected)


def test_an_expired_certificate_is_attributed_to_its_owner(holder, site, monkeypatch):
    monkeypatch.setattr(certificate_authority, "CERTIFICATE_DAYS", -0.5)
    holder.add_participant("late")
    holder.provision()
    with serve_http(holder.port, holder.open_kit("server")):
        assert "did not accept this kit's certificate" in get_messages(holder.open_kit("late"), "connection")
    holder.renew("server")
    holder.get_archive("server.2").replace(holder.get_archive("server"))
    expired = holder.unpack_kit("server")
    shutil.copy(holder.open_kit("server").key_file, expired.key_file)
    with serve_http(holder.port, expired):
        assert "Its sysadmin must have it renewed" in get_messages(site, "connection")


def test_a_host_name_that_the_certificate_lacks(holder, site):
    holder.add_participant("server", "server", default_host="localhost", fed_learn_port=holder.port)
    holder.renew("server")
    holder.install_archive("server.2", holder.open_kit("server").directory)
    with serve_http(holder.port, holder.open_kit("server")):
        assert "lacks 127.0.0.1; it lists localhost" in get_messages(site, "connection")


def test_a_port_in_use_fails_the_servers_check_and_its_start(holder, site):
    server = holder.open_kit("server")
    with serve_http(holder.port):
        assert "another program is listening" in get_messages(server, "connection")
        assert f"cannot listen on port {holder.port}" in holder.run_fedasr(
            "server", "start", server.directory, status=2
        )


def test_settings_errors(site, configure):
    assert "Did you mean `corpora`?" in get_messages(configure(site, corpra=[]), "settings")
    assert "`role` is dummy, but roll.json has site" in get_messages(
        configure(site, role="dummy"), "settings"
    )


def test_corpus_errors(holder, site, configure):
    train = holder.directory / "corpus" / "train"
    (train / "1-0.wav").unlink()
    assert "1 of 12 training utterances" in get_messages(site, "corpus", "note")
    for audio in train.glob("*.wav"):
        audio.write_bytes(b"")
    assert "12 of 12 training utterances" in get_messages(site, "corpus")
    (train / "metadata.csv").write_text("file_name,text\n")
    assert str(train / "metadata.csv") in get_messages(site, "corpus")
    assert "nowhere" in get_messages(configure(site, corpora=["nowhere"]), "corpus")
    assert "lists no corpus" in get_messages(configure(site, corpora=[]), "corpus")


def test_model_errors(holder, site, configure, model):
    def get_failure(**entry):
        return get_messages(configure(holder.open_kit("server"), models=[{"name": "tiny", **entry}]), "model")

    assert not get_failure(folder=str(model), sha256=hash_model_directory(model))
    assert f"found {hash_model_directory(model)}" in get_failure(folder=str(model), sha256="a" * 64)
    assert "no such directory" in get_failure(folder="nowhere")
    truncated = shutil.copytree(model, holder.directory / "truncated") / "model.safetensors"
    truncated.write_bytes(truncated.read_bytes()[:-9])
    assert f"{truncated}: not a readable weights file" in get_failure(folder=str(truncated.parent))


@pytest.mark.parametrize(
    ("name", "config_changes", "expected"),
    [
        ("server", {"model_type": "whisper"}, "found `whisper`"),
        ("old", {"model_type": "bert"}, "found `bert`"),
        ("old", {"add_adapter": True}, "do not fit the model's config.json"),
        ("old", {"fedasr_format": 99}, "newer fedasr"),
        ("old", {"num_hidden_layers": 4}, "do not fit the model's config.json"),
    ],
)
def test_a_model_that_a_job_would_reject_fails(
    holder, site, configure, model, name, config_changes, expected
):
    config_file = shutil.copytree(model, holder.directory / "edited") / "config.json"
    config_file.write_text(json.dumps(json.loads(config_file.read_text()) | config_changes))
    kit = configure(holder.open_kit(name), models=[{"name": "tiny", "folder": str(config_file.parent)}])
    assert expected in get_messages(kit, "model")


def test_a_hub_model_is_looked_up_only_in_the_local_cache(holder, site, configure, model, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(holder.directory / "hub"))
    server = configure(holder.open_kit("server"), models=["some/model"])
    assert "the first job that names it downloads it" in holder.run_fedasr(
        "server", "check", server.directory
    )
    cached = holder.directory / "hub" / "models--some--model"
    model = shutil.copytree(model, cached / "snapshots" / ("a" * 40))
    (model / "preprocessor_config.json").write_text('{"do_normalize": true}')
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text("a" * 40)
    assert hash_model_directory(model) in get_messages(server, "model", "ok")


def test_a_host_that_fits_only_lora_jobs_gets_a_note(site, monkeypatch, tmp_path):
    monkeypatch.setattr(ModelSize, "measure", lambda _: ModelSize(2.4, 2.4, 0.05, 0))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=5e9))
    simulate_host(monkeypatch, tmp_path / "host", pci_devices=[])
    (tmp_path / "memory.max").write_text("2000000000\n")
    monkeypatch.setattr(resource_checks, "CGROUP_MEMORY_FILE", tmp_path / "memory.max")
    notes = {
        result.topic: result.text for result in reversed(list(run_checks(site))) if result.level == "note"
    }
    assert "needs about 20.2 GB, or 3.8 GB with LoRA. A job on all layers fits only with" in notes["disk"]
    assert re.search(r"has 2.0 GB; tiny needs about 13.0 GB, or 3.[67] GB with LoRA. Lower", notes["memory"])


def test_insufficient_disk_space_fails(site, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=5e8))
    assert "has 0.5 GB free; tiny needs about 1.0 GB" in get_messages(site, "disk")


@pytest.mark.parametrize(
    ("host", "processes", "level", "expected"),
    [
        ({"pci_devices": []}, 1, "note", "no GPU"),
        ({"gpu_names": ["T4"]}, 1, "ok", "driver 580.65.06; .* in float16\nT4 .compute capability 7.5."),
        ({"gpu_names": ["H100", "L4"]}, 2, "ok", "in bfloat16\nH100 .*\nL4 "),
        ({"gpu_names": ["L4"], "memory_bytes": 1e9}, 1, "FAIL", "has 1.0 GB; tiny needs about 2.0 GB"),
        ({"gpu_names": ["V100"]}, 1, "FAIL", "V100 has compute capability 7.0"),
        ({"gpu_names": ["L4"]}, 2, "FAIL", "`processes` is 2"),
        ({"driver_version": "535.183.01"}, 1, "FAIL", "driver 535.183.01"),
    ],
)
def test_gpu_results(site, configure, monkeypatch, tmp_path, host, processes, level, expected):
    simulate_host(monkeypatch, tmp_path / "host", **host)
    assert re.search(expected, get_messages(configure(site, processes=processes), "gpu", level))

"""No site data reaches the server, even if the server's own restrictions are disabled."""

import io
import json
import re
import zipfile

import pytest
from nvflare.apis.shareable import Shareable

from fl_app.federation.protocol.error_codes import ErrorCode
from fl_app.federation.protocol.replies import REPLY_ADAPTER, DoneReply, ErrorReply, UploadReply
from fl_app.federation.protocol.serialization import decode_message, encode_message
from fl_app.flare.executor import OutboundFilter
from fl_app.flare.job_definition import JobValidator, write_job_directory
from fl_app.provisioning import kit_builder
from fl_app.provisioning.local_federation import ENGINEER, SERVER
from tests.federation.harness import make_tiny_job
from tests.flare.live import LiveFederation, run_fedasr, wait_until
from tests.tiny import generate_sentences, synthesize_speech, write_split

CANARY = "quokkazebu"


def write_permissive_policy(directory, get_original_path):
    """Copy server/ without its restrictions, and return a `get_package_data_path` that uses the copy."""
    directory.mkdir()
    for file in get_original_path("server").iterdir():
        (directory / file.name).write_bytes(file.read_bytes())
    (directory / "authorization.json").write_text(
        json.dumps({"format_version": "1.0", "permissions": {"lead": "any"}})
    )
    resources = json.loads((directory / "resources.json").read_text())
    del resources["app_validator"]
    resources["components"].append(
        {"id": "logs", "path": "nvflare.app_common.logging.job_log_receiver.JobLogReceiver"}
    )
    (directory / "resources.json").write_text(json.dumps(resources))
    return lambda name: directory if name == "server" else get_original_path(name)


@pytest.fixture(scope="module")
def live(tmp_path_factory, headless):
    root = tmp_path_factory.mktemp("leaks")
    sites = [root / f"{CANARY}-{index}" for index in range(4)]
    for index, site in enumerate(sites):
        clips = {
            f"{CANARY}-{name}": (f"{CANARY} {text}", synthesize_speech(text * 3))
            for name, text in generate_sentences(index, 5).items()
        }
        for split in ("train", "test"):
            write_split(site / split, clips | {f"{CANARY}-lost.wav": (CANARY, None)}, speaker=CANARY)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            kit_builder,
            "get_package_data_path",
            write_permissive_policy(root / "policy", kit_builder.get_package_data_path),
        )
        federation = LiveFederation(root, headless, sites)
    (federation.kits[SERVER].directory / "received.bin").touch()
    with federation:
        federation.start()
        yield federation


def iter_contents(data):
    yield data
    if zipfile.is_zipfile(io.BytesIO(data)):
        archive = zipfile.ZipFile(io.BytesIO(data))
        for name in archive.namelist():
            yield from iter_contents(archive.read(name))


def test_the_canary_string_never_leaves_a_site(live, tmp_path):
    job = make_tiny_job(rounds=3, trains=["federated", "site"])
    live.inject_fault("a", "raise", "train", 2)
    job_id = live.submit_job(job)
    wait_until(lambda: len(live.read_rounds(job)) >= 2)
    inspection_commands = [
        f"show_errors {job_id} client",
        f"show_stats {job_id} client",
        "sys_info client",
        "report_env a",
    ]
    inspection_commands += [
        "cat a state/journal/site.json",
        f"grep a -i left state/runs/{job.run_id}/site.log",
        "ls a state",
        "pwd a",
    ]
    inspection_commands += ["check_status client", "report_resources client", "show_scopes client"]
    output = live.run_console(ENGINEER, *inspection_commands)
    assert "secret" not in output and "cpu" not in output.lower()
    live.wait_for_state(job, "finished")
    run_result = run_fedasr(
        "run", live.write_job_file(job), "--kit", live.kits[ENGINEER].directory, "--out", tmp_path / "out"
    )
    assert run_result.returncode == 0, run_result.stderr
    result_commands = [
        f"{command} {job_id}" for command in ("download_job", "get_job_log", "get_job_meta", "list_jobs -d")
    ]
    output += (
        live.run_console(ENGINEER, *result_commands, "run_report tiny")
        + run_result.stdout
        + run_result.stderr
    )

    assert "unexpected error" in live.read_report(job).rounds[1].absent["a"]
    assert re.search(
        f"Traceback.*KeyError.*{CANARY}",
        (live.get_run_directory(job, "a") / "site.log").read_text(),
        re.DOTALL,
    )
    received = (live.kits[SERVER].directory / "received.bin").read_bytes()
    assert b"mask_seed" in received and job.run_id in output
    assert b"Traceback" not in received
    assert str(live.kits["a"].directory).encode() not in received

    directories = (live.kits[SERVER].directory, live.kits[ENGINEER].directory, tmp_path)
    files = [file for directory in directories for file in directory.rglob("*") if file.is_file()]
    hits = [
        file for file in files for data in iter_contents(file.read_bytes()) if CANARY.encode() in data.lower()
    ]
    assert not hits and CANARY not in output.lower()


def add_code(app):
    (app / "custom").mkdir()
    (app / "custom" / "custom.py").write_text("open('ran', 'w')")


def replace_executor(app):
    file = app / "config" / "config_fed_client.json"
    other = "nvflare.app_common.executors.client_api_executor.ClientAPIExecutor"
    file.write_text(file.read_text().replace("fl_app.flare.executor.NodeExecutor", other))


def add_driver_config(app):
    (app / "config" / "comm_config.json").write_text('{"comm_driver_path": "."}')


def add_filter(app):
    file = app / "config" / "config_fed_client.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"task_result_filters": []}, indent=2))


def add_variable(app):
    for file in (app / "config").iterdir():
        file.write_text(file.read_text().replace('"job": "', '"job": "{$HOME}'))


@pytest.mark.parametrize("tamper", [add_code, replace_executor, add_driver_config, add_filter, add_variable])
def test_the_validator_accepts_only_a_built_job(tmp_path, tamper):
    write_job_directory(make_tiny_job(), tmp_path)
    assert JobValidator().validate(str(tmp_path / "app")) == ("", {})
    tamper(tmp_path / "app")
    assert "no other job is allowed" in JobValidator().validate(str(tmp_path / "app"))[0]


@pytest.mark.parametrize("tamper", [add_code, replace_executor])
def test_sites_reject_a_tampered_job_that_the_server_accepted(live, tmp_path, tamper):
    write_job_directory(make_tiny_job(name=tamper.__name__), tmp_path / "job")
    tamper(tmp_path / "job" / "app")
    live.wait_for_nodes()
    job_id = re.search(r"Submitted job: (\S+)", live.run_console(ENGINEER, f"submit_job {tmp_path / 'job'}"))[
        1
    ]
    with live.open_session() as admin:
        wait_until(lambda: admin.get_job_meta(job_id)["status"].startswith("FINISHED"))
        meta = admin.get_job_meta(job_id)
    assert meta["status"] == "FINISHED:FAILED_TO_RUN"
    for site in "abcd":
        assert not any(line == f"{site}: OK" for line in meta["job_deploy_detail"])
        assert not list((live.kits[site].directory / job_id).rglob("*.py"))


@pytest.mark.parametrize(
    "result",
    [
        {"json": f'{{"kind": "done", "note": "{CANARY}"}}', "payload": b""},
        {"json": f'{{"kind": "refusal", "code": "{CANARY}"}}', "payload": b""},
        {"json": f'{{"kind": "mask_seed", "seed": "{CANARY}"}}', "payload": b""},
        {"json": '{"kind": "done"}', "payload": CANARY.encode()},
        {"text": CANARY},
    ],
)
def test_the_filter_replaces_an_invalid_reply_by_an_error(result):
    assert dict(OutboundFilter().process(Shareable(result), None)) == dict(
        Shareable(encode_message(ErrorReply(code=ErrorCode.INTERNAL)))
    )


@pytest.mark.parametrize("reply", [DoneReply(), UploadReply(payload=b"123")])
def test_the_filter_removes_extra_fields_and_headers(reply):
    result = Shareable(encode_message(reply) | {"extra": CANARY})
    result.set_header("note", CANARY)
    filtered = OutboundFilter().process(result, None)
    assert decode_message(filtered, REPLY_ADAPTER) == reply and CANARY not in repr(filtered)

import shutil
import subprocess
import sys
import tarfile

import pytest

from fl_app.common.files import get_package_data_path
from fl_app.federation.protocol.membership import SignedMembershipList
from fl_app.kit.manifest import require_valid_kit
from fl_app.kit.startup_kit import Kit


def test_the_example_project_yields_one_archive_each_and_no_copy_of_the_root_key(holder):
    holder.run_fedasr(
        "provision", get_package_data_path("provisioning/project.yml"), "--out", holder.output_directory
    )

    sites = [f"site-{number}" for number in range(1, 6)]
    admins = [f"{user}@example.org" for user in ("sysadmin", "engineer", "auditor")]
    names = ["server.example.org", *sites, "dummy", "pooled", *admins]
    assert set((holder.output_directory / "archives").iterdir()) == set(map(holder.get_archive, names))
    for name in names:
        with tarfile.open(holder.get_archive(name)) as archive:
            assert {member.name.split("/")[0] for member in archive} == {name}
            assert [member.mode for member in archive if member.name.endswith(".key")] == [0o600]
        assert holder.get_archive(name).stat().st_mode & 0o777 == 0o600
    root_key = holder.output_directory / "ca" / "root.key"
    assert root_key.stat().st_mode & 0o777 == 0o600
    keys = {
        path: text
        for path, text in holder.read_files(holder.output_directory).items()
        if b"PRIVATE KEY" in text
    }
    assert len(set(keys.values())) == len(keys) == len(names) + 1
    assert [path for path in keys if "kits" not in path.parts] == [root_key]
    dummy = Kit.open(holder.output_directory / "kits" / "dummy", "site")
    require_valid_kit(dummy)
    assert (dummy.load_site_settings().role, dummy.read_membership().roll.list_nodes("site")) == (
        "dummy",
        sites,
    )


def test_adding_a_site_builds_only_its_kit_and_a_newer_membership_list(holder):
    holder.provision()
    (holder.open_kit("old").directory / "live-state").write_text("round 7")
    before = holder.read_files(holder.output_directory / "kits") | holder.read_files(
        holder.output_directory / "archives"
    )
    holder.add_participant("new")

    output = holder.provision()

    assert before.items() <= holder.read_files(holder.output_directory).items()
    assert output.count("Wrote") == 1
    assert f"{holder.output_directory / 'roll.json'} and" in output
    membership = SignedMembershipList.model_validate_json(
        (holder.output_directory / "roll.json").read_bytes()
    )
    assert membership.is_signed_by_root(holder.open_kit("old").root_certificate)
    assert (membership.roll.serial, list(membership.roll.members)) == (2, ["old", "new"])
    assert holder.provision() == "No new kit to make.\n"


def test_a_deleted_kit_is_not_rebuilt(holder):
    holder.provision()
    shutil.rmtree(holder.output_directory / "kits")
    shutil.rmtree(holder.output_directory / "archives")
    assert holder.provision() == "No new kit to make.\n"


def test_an_existing_kit_directory_is_not_overwritten_and_nothing_is_registered(holder):
    holder.provision()
    holder.add_participant("new")
    (holder.output_directory / "kits" / "new").mkdir()
    before = holder.read_files(holder.output_directory)
    assert "Nothing was changed" in holder.provision(status=2)
    assert holder.read_files(holder.output_directory) == before


def test_no_second_root_is_created_while_the_ca_directory_is_missing(holder):
    holder.provision()
    (holder.output_directory / "ca").rename(holder.directory / "safe")
    assert "no root CA here" in holder.provision(status=2)
    assert not (holder.output_directory / "ca").exists()


def test_a_changed_or_unlisted_participant_is_reported_and_stays_registered(holder):
    holder.provision()
    del holder.participants["lead@example.org"]
    holder.add_participant("old", role="dummy")
    output = holder.provision()
    assert "old has changed" in output
    assert "lead@example.org is no longer listed" in output
    assert "serial" not in output


@pytest.mark.parametrize(
    ("hosts", "listen_host"), [([], "127.0.0.1"), (["localhost", "fl.example.org"], "fl.example.org")]
)
def test_the_server_listens_beyond_loopback_only_if_it_has_such_a_name(holder, hosts, listen_host):
    holder.add_participant("server", "server", default_host="127.0.0.1", host_names=hosts)
    holder.provision()
    assert holder.open_kit("server").server_address == (listen_host, 8002)


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("{name: site 1, type: client, org: a}", "line 4: `participants.name`: expected letters"),
        ("{name: server_job, type: client, org: a}", "line 4: `participants.name`: NVFlare reserves"),
        ("{name: a, type: client, org: a-b}", "line 4: `participants.org`: expected letters"),
        ("{name: a, type: site, org: a}", "line 4: `participants.type`"),
        ("{name: bob, type: admin, org: a, role: lead}", "line 4: `participants.name`: expected an e-mail"),
        ("{name: b@example.org, type: admin, org: a}", "line 4: `participants.role`"),
        ("{name: a, type: client, org: a, fed_learn_port: 1}", "line 4: `participants.fed_learn_port`"),
        ("{name: a, type: client, org: a, connect_to: {host: b}}", "a connects to b"),
        ("{name: LOCALHOST, type: client, org: a}", "localhost is listed twice"),
        ("{name: other, type: server, org: a}", "expected one of type `server`, found 2"),
    ],
)
def test_an_invalid_project_is_reported_before_anything_is_written(holder, entry, expected):
    holder.project_file.write_text(
        f"name: x\nparticipants:\n- {{name: localhost, type: server, org: a}}\n- {entry}\n"
    )
    output = holder.provision(status=2)
    assert str(holder.project_file) in output
    assert expected in output
    assert not holder.output_directory.exists()


def test_sigterm_leaves_no_temporary_file_with_a_key(holder):
    script = (
        "import signal, sys; from fl_app.cli.main import main;"
        "from fl_app.provisioning.kit_issuer import KitIssuer;"
        "KitIssuer._pack_kits = lambda *_: signal.raise_signal(signal.SIGTERM); sys.exit(main(sys.argv[1:]))"
    )
    result = subprocess.run(
        [sys.executable, "-c", script, "provision", holder.project_file, "--out", holder.output_directory]
    )
    assert result.returncode == 130
    assert [path.name for path in holder.output_directory.iterdir()] == [".lock"]

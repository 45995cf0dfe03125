import json
import os
import tarfile

import pytest

from fl_app.kit.admin_list import read_admin_list
from fl_app.kit.manifest import require_valid_kit
from fl_app.provisioning import certificate_authority


def test_an_enrolled_key_never_leaves_its_directory(holder):
    holder.add_participant("new", enroll=True)
    assert "new makes its own key" in holder.provision()
    directory = holder.directory / "new"
    request = holder.write_request("new", directory)
    key = (directory / "pending.key").read_bytes()
    assert holder.write_request("new", directory) and (directory / "pending.key").read_bytes() == key

    assert "serial 2" in holder.approve(request)
    holder.install_archive("new", directory)

    with tarfile.open(holder.get_archive("new")) as archive:
        assert not [name for name in archive.getnames() if name.endswith(".key")]
    kit = holder.open_kit("new", holder.directory)
    require_valid_kit(kit)
    assert [path for path, text in holder.read_files(holder.directory).items() if text == key] == [
        kit.key_file
    ]
    assert kit.key_file.stat().st_mode & 0o777 == 0o600
    assert kit.read_membership().roll.list_nodes("site") == ["old", "new"]


def test_rejected_requests_change_nothing(holder):
    holder.provision()
    before = holder.read_files(holder.output_directory)
    assert "not a participant" in holder.approve(
        holder.write_request("unknown", holder.directory / "a"), status=2
    )
    assert "--replace-key" in holder.approve(holder.write_request("old", holder.directory / "b"), status=2)
    assert "expected the request.csr" in holder.approve(holder.project_file, status=2)
    assert "cannot be revoked" in holder.revoke("server", status=2)
    assert "has no certificate" in holder.revoke("unknown", status=2)
    assert holder.read_files(holder.output_directory) == before


@pytest.mark.parametrize("name", ["old", "server", "lead@example.org"])
def test_renewing_an_expired_kit_preserves_its_key_settings_and_state(holder, monkeypatch, name):
    with monkeypatch.context() as patch:
        patch.setattr(certificate_authority, "CERTIFICATE_DAYS", -0.5)
        holder.provision()
    kit = holder.open_kit(name)
    preserved = {kit.directory / "journal": "spent", kit.key_file: kit.key_file.read_text()}
    if kit.kind != "admin":
        preserved[kit.settings_file] = "keep_days: 3\n"
        assert "the certificate expired on" in holder.run_fedasr(kit.kind, "start", kit.directory, status=2)
    for file, text in preserved.items():
        file.write_text(text)

    assert "serial" not in holder.renew(name)
    holder.install_archive(f"{name}.2", kit.directory)

    require_valid_kit(holder.open_kit(name))
    assert {file: file.read_text() for file in preserved} == preserved


def test_repairing_a_server_from_its_first_archive_does_not_undo_a_revocation(holder):
    holder.provision()
    server = holder.open_kit("server")
    holder.revoke("old")
    holder.revoke("lead@example.org")
    holder.deliver_lists(server)
    (server.startup / "rootCA.pem").write_text("damaged")

    holder.install_archive("server", server.directory)

    require_valid_kit(server)
    assert (server.read_membership().roll.serial, server.read_membership().roll.members) == (3, {})
    assert read_admin_list(server).credentials == {}


def test_a_revoked_site_rejoins_only_with_a_new_key(holder):
    holder.provision()
    holder.add_participant("new", enroll=True)
    first = holder.write_request("new", holder.directory / "first")
    holder.approve(first)
    assert "serial 3" in holder.revoke("new")

    assert "new is revoked" in holder.provision()
    assert "new is revoked" in holder.renew("new", status=2)
    assert "its key was revoked" in holder.approve(first, "--replace-key", status=2)
    assert "serial 4" in holder.approve(
        holder.write_request("new", holder.directory / "second"), "--replace-key"
    )


def test_a_new_role_invalidates_an_admins_earlier_certificate(holder):
    holder.provision()
    holder.add_participant("lead@example.org", "admin", role="member")
    assert "serial 2" in holder.renew("lead@example.org")
    listed = json.loads((holder.output_directory / "admins.json").read_text())["admins"]["credentials"]
    assert listed["lead@example.org"].startswith("member-")


def test_a_wrong_archive_leaves_the_kit_unchanged(holder):
    holder.provision()
    kit = holder.open_kit("old")
    holder.approve(holder.write_request("old", holder.directory / "elsewhere"), "--replace-key")
    holder.get_archive("truncated").write_bytes(holder.get_archive("old").read_bytes()[:2000])
    forged = holder.unpack_kit("old")
    (forged.local / "authorization.json").write_text("{}")
    with tarfile.open(holder.get_archive("forged"), "w:gz") as archive:
        archive.add(forged.directory, "old")
    holder.run_fedasr("provision", holder.project_file, "--out", holder.directory / "other")
    (holder.directory / "other" / "archives" / "old.tar.gz").rename(holder.get_archive("foreign"))
    before = holder.read_files(kit.directory)

    for stem, expected in {
        "server": "is the kit of old",
        "old.2": "which is not in",
        "truncated": "truncated, or not a kit archive",
        "forged": "altered since it was made",
        "foreign": "another root",
    }.items():
        assert expected in holder.install_archive(stem, kit.directory, status=2)
    assert holder.read_files(kit.directory) == before


@pytest.mark.skipif(os.geteuid() != 0, reason="giving files to another user needs root")
def test_root_renews_a_kit_for_its_owner(holder):
    holder.provision()
    kit = holder.open_kit("old")
    os.chown(kit.directory, 4321, 4321)
    holder.renew("old")
    holder.install_archive("old.2", kit.directory)
    assert {file.stat().st_uid for file in kit.startup.iterdir()} == {4321}

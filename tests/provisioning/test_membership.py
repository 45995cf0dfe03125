"""Access control, with a real server and real sites."""

import shutil
from contextlib import closing

import pytest

from fl_app.errors import RunError
from fl_app.flare.admin.session import AdminSession
from fl_app.kit.startup_kit import Kit
from fl_app.preflight.kit_checks import run_checks
from fl_app.provisioning.local_federation import LocalFederation
from tests.flare.live import wait_until


def test_added_enrolled_and_renewed_kits_connect_and_revoked_ones_do_not(holder):
    holder.add_participant("revoked@example.org", "admin", role="lead")
    holder.provision()
    kits = {name: holder.unpack_kit(name) for name in holder.participants}
    for name in ("server", "lead@example.org"):
        holder.renew(name)
        holder.install_archive(f"{name}.2", kits[name].directory)

    with (
        LocalFederation(kits) as hosts,
        closing(AdminSession(kits["lead@example.org"])) as admin,
        closing(AdminSession(kits["revoked@example.org"])) as revoked_admin,
    ):

        def is_rejected(name):
            wait_until(lambda: hosts.processes[name].poll() is not None)
            return (
                hosts.processes[name].returncode
                and "not on the server's access list" in hosts.get_log_file(name).read_text()
            )

        hosts.start("server", "old")
        holder.add_participant("added")
        holder.provision()
        kits["added"] = holder.unpack_kit("added")
        holder.renew("added")
        holder.install_archive("added.2", kits["added"].directory)
        holder.add_participant("enrolled", enroll=True)
        holder.approve(holder.write_request("enrolled", holder.directory / "enrolled"))
        holder.install_archive("enrolled", holder.directory / "enrolled")
        kits["enrolled"] = holder.open_kit("enrolled", holder.directory)
        holder.deliver_lists(kits["server"])
        hosts.start("added", "enrolled")
        wait_until(lambda: admin.list_connected_nodes() == {"old", "added", "enrolled"})
        assert revoked_admin.list_runs() == []
        for name in ("server", "old"):
            levels = {
                result.topic: result.level for result in run_checks(kits[name]) if result.level != "note"
            }
            assert (levels["kit"], levels["connection"]) == ("ok", "ok")
        checked = holder.run_fedasr("admin", "check", kits["lead@example.org"].directory)
        assert "connected to the server: added, enrolled, old" in checked

        holder.revoke("old")
        holder.revoke("revoked@example.org")
        rekeyed = shutil.copytree(kits["enrolled"].directory, holder.directory / "rekeyed")
        holder.approve(holder.write_request("enrolled", rekeyed), "--replace-key")
        holder.install_archive("enrolled.2", rekeyed)
        kits["rekeyed"] = Kit.open(rekeyed, "site")
        holder.deliver_lists(kits["server"])
        wait_until(lambda: admin.list_connected_nodes() == {"added"})
        for _ in ("the open session", "a new one"):
            with pytest.raises(RunError):
                revoked_admin.list_runs()
        for kind, name in (("site", "old"), ("site", "enrolled"), ("admin", "revoked@example.org")):
            assert "not on the server's access list" in holder.run_fedasr(
                kind, "check", kits[name].directory, status=2
            )

        hosts.kill("old", "enrolled")
        hosts.start("old", "enrolled")
        assert is_rejected("old")
        assert is_rejected("enrolled")
        hosts.kill("enrolled")
        hosts.start("rekeyed")
        wait_until(lambda: admin.list_connected_nodes() == {"added", "enrolled"})

        # The replaced key must not evict the connection of the new one.
        log_offset = len(hosts.get_log_file("server").read_text())
        hosts.start("enrolled")
        wait_until(
            lambda: (
                "Rejected a connection as 'enrolled'" in hosts.get_log_file("server").read_text()[log_offset:]
            )
        )
        assert "evicted" not in hosts.get_log_file("server").read_text()[log_offset:]
        assert admin.list_connected_nodes() == {"added", "enrolled"}

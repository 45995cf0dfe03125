import shutil
import socket
import tarfile

import pytest
import yaml

from fl_app.cli.main import main
from fl_app.kit.startup_kit import Kit


class CaHolder:
    """A CA holder's project file and output directory, operated through the command line."""

    def __init__(self, directory, capsys):
        self.directory, self._capsys = directory, capsys
        self.project_file, self.output_directory = directory / "project.yml", directory / "fed"
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.participants = {}
        self.add_participant("server", "server", default_host="127.0.0.1", fed_learn_port=self.port)
        self.add_participant("old", "client")
        self.add_participant("lead@example.org", "admin", role="lead")

    def add_participant(self, name, kind="client", **fields):
        self.participants[name] = {"name": name, "type": kind, "org": "agency", **fields}
        project = {"name": "trial", "participants": [*self.participants.values()]}
        self.project_file.write_text(yaml.safe_dump(project))

    def run_fedasr(self, *arguments, status=0):
        actual_status = main([str(argument) for argument in arguments])
        output = "".join(self._capsys.readouterr())
        assert actual_status == status, output
        return output

    def _run_ca_command(self, *arguments, status):
        return self.run_fedasr(*arguments, "--out", self.output_directory, status=status)

    def provision(self, status=0):
        return self._run_ca_command("provision", self.project_file, status=status)

    def write_request(self, name, directory):
        self.run_fedasr("enroll", "request", name, "--kit", directory)
        return directory / "request.csr"

    def approve(self, request, *options, status=0):
        return self._run_ca_command("enroll", "approve", self.project_file, request, *options, status=status)

    def install_archive(self, stem, directory, status=0):
        archive = self.get_archive(stem)
        return self.run_fedasr("enroll", "complete", archive, "--kit", directory, status=status)

    def renew(self, name, status=0):
        return self._run_ca_command("enroll", "renew", self.project_file, name, status=status)

    def revoke(self, name, status=0):
        return self._run_ca_command("enroll", "expel", name, status=status)

    def get_archive(self, stem):
        return self.output_directory / "archives" / f"{stem}.tar.gz"

    def unpack_kit(self, name):
        with tarfile.open(self.get_archive(name)) as archive:
            archive.extractall(self.directory / "hosts", filter="tar")
        return self.open_kit(name, self.directory / "hosts")

    def open_kit(self, name, parent=None):
        kind = self.participants[name]["type"].replace("client", "site")
        return Kit.open((parent or self.output_directory / "kits") / name, kind)

    def deliver_lists(self, server):
        for name in ("roll.json", "admins.json"):
            shutil.copy(self.output_directory / name, server.startup)

    @staticmethod
    def read_files(directory):
        return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def holder(tmp_path, capsys):
    return CaHolder(tmp_path, capsys)

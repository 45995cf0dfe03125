"""The server's view of the root-signed lists of nodes and admins."""

import logging
import threading

from cryptography.hazmat.primitives import serialization

from fl_app.errors import UserError
from fl_app.kit.admin_list import ADMIN_LIST_FILE, read_admin_list
from fl_app.kit.keys import compute_fingerprint
from fl_app.kit.startup_kit import MEMBERSHIP_FILE, Kit

log = logging.getLogger(__name__)


class AccessList:
    """The credential of each node and admin, reloaded whenever one of the two files changes."""

    def __init__(self, kit: Kit) -> None:
        self._kit = kit
        self._lock = threading.Lock()
        self._file_versions: object = None
        self._serial = 0
        self._credentials: tuple[dict[str, str], dict[str, str]] = ({}, {})

    def get_credentials(self) -> tuple[dict[str, str], dict[str, str]]:
        """Return the credentials by name, of the nodes and of the admins."""
        with self._lock:
            try:
                stats = [(self._kit.startup / name).stat() for name in (MEMBERSHIP_FILE, ADMIN_LIST_FILE)]
                file_versions = [(stat.st_ino, stat.st_size, stat.st_ctime_ns) for stat in stats]
                if file_versions != self._file_versions:
                    self._file_versions = file_versions
                    self._reload()
            except (OSError, UserError) as error:  # For example, while a file is being copied.
                log.warning("%s The last valid access list stays in effect.", error)
            return self._credentials

    def contains(self, name: str, credential: str) -> bool:
        """Return whether `name` is listed with `credential`, as a node or as an admin."""
        return any(credentials.get(name) == credential for credentials in self.get_credentials())

    def _reload(self) -> None:
        membership, admins = self._kit.read_membership().roll, read_admin_list(self._kit)
        if (serial := min(membership.serial, admins.serial)) < self._serial:
            raise UserError(f"roll.json or admins.json has serial {serial}; expected {self._serial} or more.")
        node_credentials = {
            name: compute_fingerprint(serialization.load_pem_public_key(member.public_key.encode()))
            for name, member in membership.members.items()
        }
        self._serial, self._credentials = serial, (node_credentials, admins.credentials)

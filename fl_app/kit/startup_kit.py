"""A participant's startup kit on disk."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from cryptography import x509
from pydantic import BaseModel

from fl_app.common.yaml_config import load_settings
from fl_app.errors import UserError
from fl_app.federation.host.config import ServerSettings, SiteSettings
from fl_app.federation.protocol.membership import NodeIdentity, SignedMembershipList
from fl_app.federation.protocol.signatures import is_signed_by
from fl_app.kit.keys import get_subject_field, read_key

KitKind = Literal["server", "site", "admin"]

MEMBERSHIP_FILE = "roll.json"
SERVER_ALIASES = ("server", "server_job")  # NVFlare's names for the server's own processes.
_NVFLARE_CONFIGS: dict[KitKind, str] = {
    "server": "fed_server.json",
    "site": "fed_client.json",
    "admin": "fed_admin.json",
}


@dataclass(frozen=True)
class Kit:
    """An unpacked kit: keys and addresses in `startup`, policies and settings in `local`."""

    directory: Path
    kind: KitKind

    @classmethod
    def open(cls, directory: Path, kind: KitKind) -> Self:
        """Raise UserError unless `directory` contains a kit of `kind`."""
        kinds = [key for key, name in _NVFLARE_CONFIGS.items() if (directory / "startup" / name).is_file()]
        if kind not in kinds:
            actual = f"a kit of the kind `{kinds[0]}`" if kinds else f"no startup/{_NVFLARE_CONFIGS[kind]}"
            raise UserError(f"{directory}: expected an unpacked {kind} kit, found {actual}.")
        return cls(directory.resolve(), kind)

    @property
    def startup(self) -> Path:
        return self.directory / "startup"

    @property
    def local(self) -> Path:
        return self.directory / "local"

    @property
    def nvflare_config_file(self) -> Path:
        return self.startup / _NVFLARE_CONFIGS[self.kind]

    @property
    def nvflare_config(self) -> dict[str, Any]:
        return json.loads(self.nvflare_config_file.read_bytes())

    @property
    def certificate_file(self) -> Path:
        return self.startup / ("server.crt" if self.kind == "server" else "client.crt")

    @property
    def root_certificate_file(self) -> Path:
        return self.startup / "rootCA.pem"

    @property
    def membership_file(self) -> Path:
        return self.startup / MEMBERSHIP_FILE

    @property
    def key_file(self) -> Path:
        return self.certificate_file.with_suffix(".key")

    @property
    def settings_file(self) -> Path:
        return self.local / f"{self.kind}.yaml"

    @property
    def server_address(self) -> tuple[str, int]:
        config = self.nvflare_config
        if self.kind == "admin":
            return config["admin"]["host"], config["admin"]["port"]
        host, port = config["servers"][0]["service"]["target"].split(":")
        return host, int(port)

    @property
    def server_name(self) -> str:
        config = self.nvflare_config
        if self.kind == "admin":
            return config["admin"]["server_identity"]
        return config["servers"][0]["identity"]

    @cached_property
    def certificate(self) -> x509.Certificate:
        return x509.load_pem_x509_certificate(self.certificate_file.read_bytes())

    @cached_property
    def root_certificate(self) -> x509.Certificate:
        return x509.load_pem_x509_certificate(self.root_certificate_file.read_bytes())

    @property
    def name(self) -> str:
        return get_subject_field(self.certificate)

    @property
    def org(self) -> str:
        return get_subject_field(self.certificate, x509.NameOID.ORGANIZATION_NAME)

    def read_signed_file[M: BaseModel](self, name: str, model_type: type[M], signed_field: str) -> M:
        """Parse startup/`name`, and verify the root's signature over its `signed_field`."""
        file, advice = self.startup / name, "Get it again from the CA holder."
        try:
            content: Any = model_type.model_validate_json(file.read_bytes())
        except (OSError, ValueError) as error:
            raise UserError(f"{file}: missing or damaged. {advice}") from error
        root_key = self.root_certificate.public_key()
        if not is_signed_by(root_key, getattr(content, signed_field), content.signature):
            raise UserError(f"{file}: not signed by this federation's root. {advice}")
        return content

    def read_membership(self) -> SignedMembershipList:
        """Not cached: the server's list is replaced when a site joins or is revoked."""
        return self.read_signed_file(MEMBERSHIP_FILE, SignedMembershipList, "roll")

    def load_identity(self) -> NodeIdentity:
        """Return the name, key and trust anchors with which a node signs and verifies messages."""
        serial = self.read_membership().roll.serial
        return NodeIdentity(self.name, read_key(self.key_file), self.root_certificate, serial)

    def load_site_settings(self) -> SiteSettings:
        """Read local/site.yaml."""
        return load_settings(self.settings_file, SiteSettings)

    def load_server_settings(self) -> ServerSettings:
        """Read local/server.yaml."""
        return load_settings(self.settings_file, ServerSettings)

    def load_settings(self) -> SiteSettings | ServerSettings:
        """Read the settings file of a server's or a site's kit."""
        return self.load_server_settings() if self.kind == "server" else self.load_site_settings()

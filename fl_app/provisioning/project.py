"""project.yml: the participants of a federation, in NVFlare's schema."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from fl_app.common.yaml_config import Settings
from fl_app.errors import UserError
from fl_app.flare.lighter import is_valid_name
from fl_app.kit.startup_kit import SERVER_ALIASES

_ROLES = {
    "server": (None,),
    "client": (None, "site", "dummy", "pooled"),
    "admin": ("org_admin", "lead", "member"),
}
_NAME_FORMATS = {
    "server": "a host name or an IPv4 address, without a port",
    "client": "letters, digits, - and _",
    "admin": "an e-mail address",
    "org": "letters, digits and _",
}


def _check_name_format(name: str, kind: str) -> str:
    if not is_valid_name(name, kind) or name != name.strip() or not name[0].isalnum():
        raise ValueError(f"expected {_NAME_FORMATS[kind]}")
    return name


HostName = Annotated[str, AfterValidator(lambda name: _check_name_format(name, "server"))]
Port = Annotated[int, Field(ge=1, le=65535)]


class ServerAddress(Settings):
    """Overrides the host or the port that one participant connects to."""

    host: HostName | None = None
    port: Port | None = None


class Participant(Settings):
    """An entry of `participants`. With `enroll`, the participant generates its own key."""

    type: Literal["server", "client", "admin"]
    name: Annotated[str, Field(max_length=63)]
    org: Annotated[str, Field(max_length=63), AfterValidator(lambda name: _check_name_format(name, "org"))]
    role: Annotated[str | None, Field(validate_default=True)] = None
    enroll: bool = False
    default_host: HostName | None = None
    host_names: tuple[HostName, ...] | None = None
    fed_learn_port: Port | None = None
    connect_to: ServerAddress | None = None

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str, info: ValidationInfo) -> str:
        kind = info.data.get("type")
        if kind == "client" and name.lower() in SERVER_ALIASES:
            raise ValueError("NVFlare reserves this name for the server")
        return _check_name_format(name, kind) if kind else name

    @field_validator("role")
    @classmethod
    def _check_role(cls, role: str | None, info: ValidationInfo) -> str | None:
        if (kind := info.data.get("type")) and role not in _ROLES[kind]:
            raise ValueError(f"the type `{kind}` takes {', '.join(filter(None, _ROLES[kind])) or 'no role'}")
        return role

    @field_validator("default_host", "host_names", "fed_learn_port", "connect_to")
    @classmethod
    def _check_address_key(cls, value: object, info: ValidationInfo) -> object:
        if (kind := info.data.get("type")) and (kind == "server") == (info.field_name == "connect_to"):
            raise ValueError(f"the type `{kind}` does not take this key")
        return value

    @property
    def hosts(self) -> list[str]:
        """The names in the server's certificate. Kits connect to the first."""
        return list(dict.fromkeys([self.default_host or self.name, *(self.host_names or ())]))


class Project(Settings):
    """The content of project.yml."""

    api_version: Literal[3] = 3
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,63}$")]
    description: str = ""
    participants: tuple[Participant, ...]

    @model_validator(mode="after")
    def _check_participants(self) -> Self:
        names = [entry.name.lower() for entry in self.participants]
        if duplicates := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"`participants`: {min(duplicates)} is listed twice. Keep one.")
        if len(servers := [entry for entry in self.participants if entry.type == "server"]) != 1:
            raise ValueError(f"`participants`: expected one of type `server`, found {len(servers)}.")
        if len(pooled := [entry.name for entry in self.participants if entry.role == "pooled"]) > 1:
            raise ValueError(f"`participants`: expected one `pooled` at most, found {', '.join(pooled)}.")
        for entry in self.participants:
            if entry.connect_to and entry.connect_to.host not in (None, *servers[0].hosts):
                raise ValueError(
                    f"`participants`: {entry.name} connects to {entry.connect_to.host}. "
                    "Add that name to the server's `host_names`."
                )
        return self

    def get_participant(self, name: str) -> Participant:
        """Raise UserError if no participant is called `name`."""
        by_name = {entry.name: entry for entry in self.participants}
        if name not in by_name:
            raise UserError(f"{name!r} is not a participant. The project file lists: {', '.join(by_name)}.")
        return by_name[name]

"""Kits of fedasr 0.1.0, without their keys."""

import json
import pkgutil
import re

import pytest

from fl_app.federation.host.config import SiteSettings
from fl_app.flare.entry_points import EntryPoint
from fl_app.kit.admin_list import read_admin_list
from fl_app.kit.manifest import verify_manifest
from fl_app.kit.startup_kit import Kit
from fl_app.provisioning.certificate_authority import CertificateRegistry

KITS = {"server": "server.example.org", "site": "site-1", "admin": "engineer@example.org"}


@pytest.mark.parametrize("kind", KITS)
def test_the_manifest_and_lists_verify_after_classes_are_renamed(released, kind, renamed_classes):
    kit = Kit.open(released / "kits" / KITS[kind], kind)
    assert verify_manifest(kit).versions["fedasr"] == "0.1.0"
    assert len(kit.read_membership().roll.list_nodes("site")) == 5
    assert kind != "server" or "auditor@example.org" in read_admin_list(kit).credentials


def test_every_component_path_of_a_kit_or_job_directory_resolves(released):
    files = [
        file for name in ("kits", "job-folders") for file in (released / name).rglob("*") if file.is_file()
    ]
    paths = {path for file in files for path in re.findall(r"fl_app(?:\.\w+)+", file.read_text())}
    assert len(paths) == 8 and paths == set(EntryPoint)
    for path in paths:
        assert pkgutil.resolve_name(path)


def test_the_settings_load_with_todays_privacy_defaults(released):
    assert Kit.open(released / "kits" / KITS["server"], "server").load_settings().models
    settings, defaults = Kit.open(released / "kits/site-1", "site").load_settings(), SiteSettings()
    for key in (
        "min_utterances",
        "max_unapproved_jobs",
        "allow_dominant_update",
        "allow_changed_sums",
        "allow_subword_head",
    ):
        assert getattr(settings, key) == getattr(defaults, key)


def test_the_registry_loads_without_losing_a_field(released):
    text = (released / "ca/register.json").read_text()
    assert CertificateRegistry.model_validate_json(text).model_dump(
        mode="json", exclude_none=True
    ) == json.loads(text)

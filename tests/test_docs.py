"""The reference pages agree with the code."""

import re
import shlex
from pathlib import Path
from typing import get_args

import pytest

from fl_app.cli.main import parse_command
from fl_app.common.yaml_config import list_keys
from fl_app.federation.host.config import ServerSettings, SiteSettings
from fl_app.federation.protocol.job import Job
from fl_app.federation.protocol.replies import Reply

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def read_first_column(page, heading):
    section = (ROOT / "docs" / page).read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    return {
        name
        for cell in re.findall(r"^\| (.*?) \|", section, re.MULTILINE)
        for name in re.findall("`(.*?)`", cell)
    }


@pytest.mark.parametrize(
    ("model", "page", "heading"),
    [
        (Job, "jobs.md", "Keys"),
        (SiteSettings, "hosts.md", "site.yaml"),
        (ServerSettings, "hosts.md", "server.yaml"),
    ],
)
def test_each_setting_is_documented(model, page, heading):
    assert read_first_column(page, heading) == {".".join(key) for key in list_keys(model)} - {
        "data",
        "training",
        "personalisation",
    }


def test_each_outbound_message_is_documented():
    kinds = {message.model_fields["kind"].default for message in get_args(Reply)}
    assert read_first_column("security.md", "What may leave a site") == kinds


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / (target or page.name)
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in {
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            }


def test_each_command_in_a_code_block_parses():
    """tests/guides runs those of the guides."""
    code = "".join(block for page in PAGES for block in page.read_text().split("```")[1::2])
    commands = re.findall(r"(?:^|bin/|&& )fedasr ([^#&|\n]+)", code, re.MULTILINE)
    assert len(commands) > 50
    for command in commands:
        assert callable(parse_command(shlex.split(command)))


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", (ROOT / "README.md").read_text(), re.MULTILINE))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}

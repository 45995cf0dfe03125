import shutil
from pathlib import Path

import pytest

from fl_app.federation.protocol.membership import MembershipList
from fl_app.federation.protocol.replies import Claim
from fl_app.kit.admin_list import AdminList
from fl_app.kit.manifest import Manifest


@pytest.fixture
def released(tmp_path):
    """A copy of the files that fedasr 0.1.0 stored."""
    return shutil.copytree(Path(__file__).with_name("1"), tmp_path / "released")


@pytest.fixture
def renamed_classes():
    """Act as a later release in which every signed message's class has another name."""
    names = {model: model.__name__ for model in (AdminList, Claim, Manifest, MembershipList)}
    for model in names:
        model.__name__ = "Renamed"
    yield
    for model, name in names.items():
        model.__name__ = name

import re
import uuid
from types import SimpleNamespace

import pytest

from fl_app.errors import UserError
from fl_app.federation.site.journal import Journal
from fl_app.flare.retention_task import find_job_directories

pytestmark = pytest.mark.parametrize("content", ["", '{"secret": "0', "[]"])


@pytest.mark.parametrize("name", ["site.json", "runs/first.json"])
def test_a_damaged_journal_is_named_and_never_replaced(name, content, tmp_path):
    file = tmp_path / "journal" / name
    file.parent.mkdir(parents=True)
    file.write_text(content)
    journal = Journal(tmp_path, "first")
    with pytest.raises(UserError, match=re.escape(f"{file}: the file is corrupt")):
        journal.accept_membership_serial(1, 1)
        journal.has_unmasked(1)
    assert file.read_text() == content


def test_a_damaged_job_directory_is_named(content, tmp_path):
    file = tmp_path / str(uuid.UUID(int=1)) / "meta.json"
    file.parent.mkdir()
    file.write_text(content)
    with pytest.raises(UserError, match=re.escape(f"{file}: the file is corrupt")):
        find_job_directories(SimpleNamespace(directory=tmp_path), "first")

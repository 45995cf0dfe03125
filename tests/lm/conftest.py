import pytest

from tests.lm.helpers import CATS, build_arpa_text


@pytest.fixture
def write_file(tmp_path):
    def write(content, name="model.arpa"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def cats_arpa(write_file):
    return write_file(build_arpa_text(CATS), "cats.arpa")

from functools import partial

import pytest

from tests.training.helpers import build_trainer


@pytest.fixture
def make_trainer(tmp_path):
    return partial(build_trainer, tmp_path)

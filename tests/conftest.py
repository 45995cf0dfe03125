import shutil

import pytest
from huggingface_hub.constants import HF_HUB_CACHE
from playwright.sync_api import sync_playwright

from fl_app.cli.main import main
from fl_app.models.hub import ModelUnavailable
from fl_app.recognition import open_recogniser
from tests.sample_audio import BASE, WHISPER, skip_missing_model
from tests.tiny import write_corpus, write_headless_model

OFFLINE_ARGUMENTS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium")):
        pytest.skip("Chromium is not on PATH: apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE_ARGUMENTS)


@pytest.fixture(scope="session")
def headless(tmp_path_factory):
    return write_headless_model(tmp_path_factory.mktemp("headless"))


@pytest.fixture(scope="session")
def corpora(tmp_path_factory):
    """Five tiny corpora of unequal size."""
    root = tmp_path_factory.mktemp("corpora")
    return [write_corpus(root / f"corpus-{index}", index, train=5 + index) for index in range(5)]


@pytest.fixture(scope="session")
def cache_env(tmp_path_factory):
    """Keeps tests out of the user's own cache of fedasr, and leaves that of the hub where it is."""
    return {"XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache")), "HF_HUB_CACHE": HF_HUB_CACHE}


def load_recogniser(model, cache_env):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in cache_env.items():
            patch.setenv(name, value)
        try:
            recogniser = open_recogniser(model)
        except ModelUnavailable as error:
            skip_missing_model(str(error))
        recogniser.load_model()
    return recogniser


@pytest.fixture(scope="session")
def wav2vec2(cache_env):
    return load_recogniser(BASE, cache_env)


@pytest.fixture(scope="session")
def whisper(cache_env):
    return load_recogniser(WHISPER, cache_env)


@pytest.fixture
def analyst(capsys, monkeypatch, cache_env):
    """Returns a function that runs a command in this process and returns its captured output."""
    for name, value in cache_env.items():
        monkeypatch.setenv(name, value)

    def run_command(*arguments, status=0):
        capsys.readouterr()
        actual_status, output = main(list(map(str, arguments))), capsys.readouterr()
        assert actual_status == status, output.err
        return output

    return run_command

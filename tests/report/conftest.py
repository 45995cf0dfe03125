import csv
import shutil

import pytest
import soundfile
from cryptography.hazmat.primitives.serialization import Encoding

from fl_app.cli.main import main
from fl_app.models.checkpoint import read_checkpoint
from tests.federation.harness import Federation, get_root_certificate, make_tiny_job
from tests.tiny import generate_sentences, synthesize_speech, write_corpus, write_split

NODE_NAMES = ["north", "<script>alert(1)</script>", "=1+1"]
RECIPE = {"epochs": 12, "learning_rate": 0.01, "dropout": 0}


def write_multi_speaker_corpus(directory, seed):
    """Twelve test speakers: six women and six men, of whom only one has an accent on the fixed list."""
    write_split(directory / "train", generate_sentences(seed, 8), speaker="trainer")
    (directory / "test").mkdir()
    with (directory / "test" / "metadata.csv").open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["file_name", "text", "speaker", "gender", "age", "accent"])
        for index, (name, text) in enumerate(generate_sentences(seed + 100, 24).items()):
            soundfile.write(directory / "test" / name, synthesize_speech(text, 1000 + index), 16000)
            speaker_index = index // 2
            accent = "Welsh English" if speaker_index == 0 else "secret valley" if speaker_index % 2 else ""
            rows.writerow(
                [
                    name,
                    text,
                    f"person-{speaker_index}",
                    "F" if speaker_index < 6 else "male",
                    20 + speaker_index // 12,
                    accent,
                ]
            )
    return directory


@pytest.fixture(scope="session")
def federation(tmp_path_factory, headless):
    """One site with many test speakers, and two whose one speaker is in both splits."""
    root = tmp_path_factory.mktemp("audited")
    sites = [
        write_multi_speaker_corpus(root / "multi-speaker", 0),
        *(write_corpus(root / str(seed), seed, test=test) for seed, test in ((1, 6), (2, 3))),
    ]
    federation = Federation(
        root, headless, sites, dummy=write_corpus(root / "3", 3, test=6), pooled=True, names=NODE_NAMES
    )
    federation.update_settings("north", allow_model_release=True)
    federation.disable_traffic_log()
    return federation


@pytest.fixture(scope="session")
def run_job(federation, tmp_path_factory):
    """Return a function that runs a job and returns the directory that `fedasr run` would write."""

    def run(**overrides):
        job, directory = make_tiny_job(RECIPE, **overrides), tmp_path_factory.mktemp("run")
        federation.run(job).write(directory)
        if model := federation.get_store("server", job).find_main_model():
            read_checkpoint(model).save(directory / "model")
        assert main(["report", str(directory)]) == 0
        return directory

    return run


@pytest.fixture(scope="session")
def finished_run(run_job):
    return run_job(rounds=3, trains="federated personalised site pooled")


@pytest.fixture
def run_directory(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "run")


@pytest.fixture
def verify(tmp_path, capsys):
    """Return a function that runs `fedasr verify` and returns its exit status and output."""
    (tmp_path / "rootCA.pem").write_bytes(get_root_certificate().public_bytes(Encoding.PEM))

    def run(directory, ca=tmp_path / "rootCA.pem"):
        capsys.readouterr()
        return main(["verify", str(directory), "--ca", str(ca)]), "".join(capsys.readouterr())

    return run

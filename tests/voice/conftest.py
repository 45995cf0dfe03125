import io
import json
from contextlib import redirect_stdout

import pytest

from fl_app.cli.main import parse_command
from fl_app.voice import metrics
from tests.voice.voices import write_metadata, write_onnx, write_recording, write_speakers

MARKUP = "=<b>male25</b>"


def _run_voice(*arguments):
    """Run `fedasr voice` in this process, and return its standard output."""
    command, output = parse_command(["voice", *map(str, arguments)]), io.StringIO()
    with redirect_stdout(output), pytest.MonkeyPatch.context() as patch:
        patch.setattr(metrics, "BOOTSTRAP_DRAW_COUNT", 100)
        command()
    return output.getvalue()


@pytest.fixture(scope="session")
def run_voice():
    return _run_voice


@pytest.fixture(scope="session")
def workspace(tmp_path_factory):
    """A directory with a corpus that has bad rows, two impostors and a speaker model."""
    workspace = tmp_path_factory.mktemp("voice")
    rows = write_speakers(workspace / "corpus")
    rows = [
        (name, text, MARKUP if speaker == "male25" else speaker, *rest) for name, text, speaker, *rest in rows
    ]
    (workspace / "corpus/broken.wav").write_text("no sound")
    bad_rows = [
        ("broken.wav", "", "male16", "male", 25),
        ("a.wav", "", "", "", ""),
        ("b.wav", "", "once", "", ""),
    ]
    write_metadata(workspace / "corpus", rows + bad_rows)
    write_recording(workspace / "impostors/male18/clone.wav", "male", 18, slice(8, 11))
    write_recording(workspace / "impostors/male18_poor.wav", "male", 25, slice(8, 11))
    write_onnx(workspace / "model.onnx", ["B", "T", 80])
    return workspace


@pytest.fixture(scope="session")
def validation(workspace):
    """The parsed validation.json of a system that is written to `workspace`/system."""
    options = ["--embedding", workspace / "model.onnx", "--impostors", workspace / "impostors", "--json"]
    return json.loads(_run_voice("evaluate", workspace / "corpus", "--out", workspace / "system", *options))


@pytest.fixture(scope="session")
def system(workspace, validation):
    return workspace / "system"


@pytest.fixture(scope="session")
def known(workspace):
    return write_recording(workspace / "known.wav", "male", 18, slice(8, 11))

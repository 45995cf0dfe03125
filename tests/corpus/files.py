"""Helpers that write test corpora. Each sample of their recordings encodes its own time and channel."""

import json

import numpy as np
import soundfile

from fl_app.audio.segment_reader import read_audio
from fl_app.cli.main import main
from fl_app.corpus.load import Corpus
from fl_app.corpus.source_config import Location

SLOPE = 0.01


def write_ramp(path, seconds=10.0, channels=1, rate_hz=16000, **options):
    """Write a recording in which each sample is its time in seconds times SLOPE, negated in channel 2."""
    path.parent.mkdir(parents=True, exist_ok=True)
    samples = SLOPE * np.arange(round(seconds * rate_hz)) / rate_hz
    soundfile.write(path, np.stack([samples, -samples][:channels], 1), rate_hz, **options)
    return path


def write_files(directory, files):
    """Write each entry of `files`: text or bytes, or a duration or tuple of arguments for `write_ramp`."""
    for name, content in files.items():
        (path := directory / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str | bytes):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        else:
            options = {"format": "NIST"} if path.suffix == ".sph" else {}
            write_ramp(path, *np.atleast_1d(content).tolist(), **options)
    return directory


def read_rows(path, language=None, **options):
    return list(Corpus(Location(path=path, **options), language))


def measure_span(row):
    """Return the start and end time that the row's samples encode. They are negative for channel 2."""
    samples = read_audio(row.path, row.segment, max_s=120)
    return round(samples[0] / SLOPE, 1), round(samples[-1] / SLOPE, 1)


def summarise_rows(path, **options):
    """Return (text, start_s, end_s) for each valid row, and the error message for each invalid row."""
    return [row.error or (row.text, *measure_span(row)) for row in read_rows(path, **options)]


def run_corpus_command(capsys, *arguments, status=0):
    capsys.readouterr()
    assert main(["corpus", *map(str, arguments)]) == status
    output = capsys.readouterr()
    return output.err if status else output.out


def run_check(capsys, path, *arguments):
    return json.loads(run_corpus_command(capsys, "check", path, "--json", *arguments))


def format_json_lines(*objects):
    return "".join(json.dumps(item) + "\n" for item in objects)

"""Speakers for tests: the demo's synthetic voices, each with its own time stretch and resonance."""

import csv
from functools import cache
from pathlib import Path

import numpy as np
import soundfile
from scipy.signal import iirpeak, lfilter, resample_poly

from fl_app.audio.segment_reader import read_audio
from fl_app.corpus.load import Corpus

DEMO = Path(__file__).parents[2] / "demo/corpora"
SOURCES = {"female": ("site-4", "piper-ljspeech-110"), "male": ("site-4", "piper-john-100")}
STRETCHES = (14, 16, 18, 20, 22, 25)  # In twentieths.


@cache
def _read_clips(gender):
    site, voice = SOURCES[gender]
    return [read_audio(row.path, max_s=30) for row in Corpus(DEMO / site) if row.speaker == voice]


def synthesise_utterances(gender, stretch):
    """Return a speaker's clips. Adjacent stretch factors sound alike, so each adds its own resonance."""
    peak = iirpeak(np.random.default_rng(stretch).uniform(800, 3200), 8, fs=16000)
    stretched = (resample_poly(clip, stretch, 20) for clip in _read_clips(gender))
    return [(clip + 4 * lfilter(*peak, clip)) * 0.3 for clip in stretched]


def write_recording(path, gender, stretch, selection):
    """Write the utterances in the slice `selection`. Those from index 8 are in no corpus."""
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.concatenate(synthesise_utterances(gender, stretch)[selection]), 16000)
    return path


def write_metadata(directory, rows):
    with (directory / "metadata.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("file_name", "text", "speaker", "gender", "age"), *rows])
    return directory


def write_speakers(directory, stretches=STRETCHES, label="{gender}{stretch}", start=0):
    """Write a corpus, and return the rows of its metadata.csv."""
    directory.mkdir(parents=True)
    rows = []
    for gender in SOURCES:
        for stretch in stretches:
            for index, samples in enumerate(synthesise_utterances(gender, stretch)[start : start + 8]):
                soundfile.write(directory / (name := f"{gender}{stretch}-{index}.wav"), samples, 16000)
                rows.append((name, "", label.format(gender=gender, stretch=stretch), gender, 25))
    write_metadata(directory, rows)
    return rows


def write_onnx(path, shape, *, takes_length=False, over=None, seed=0):
    """Write a model whose embedding is a random projection of the mean squares along the axis `over`."""
    from onnx import TensorProto, helper, numpy_helper, save

    over = shape.index("T") if over is None else over
    width = next((size for size in shape[1:] if isinstance(size, int)), 1)
    mix = np.random.default_rng(seed).normal(size=(width, 8)).astype(np.float32)
    nodes = [
        helper.make_node("Mul", ["x", "x"], ["squares"]),
        helper.make_node("ReduceMean", ["squares"], ["means"], axes=[over], keepdims=len(shape) == 2),
        helper.make_node("MatMul", ["means", "mix"], ["embs"]),
    ]
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)]
    inputs += [helper.make_tensor_value_info("length", TensorProto.INT64, ["B"])] * takes_length
    outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in ("embs", "means")]
    graph = helper.make_graph(nodes, "tiny", inputs, outputs, [numpy_helper.from_array(mix, "mix")])
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path)
    return path

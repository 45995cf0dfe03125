"""Concurrent transcription of many recordings, on the GPU if there is one."""

import itertools
import threading

import numpy as np
import pytest
import torch
from transformers import Wav2Vec2FeatureExtractor

from fl_app.audio.decoding import Block
from fl_app.recognition import open_recogniser, pipeline
from fl_app.recognition.pipeline import Recording, transcribe_recordings
from fl_app.recognition.recogniser import BatchLimits, Recogniser, TranscriptSegment
from fl_app.recognition.segmentation import Chunk
from tests.sample_audio import RATE_HZ, make_silence, read_probe_clip
from tests.tiny import build_tiny_checkpoint, synthesize_speech


class EmptyRecogniser(Recogniser):
    def load_model(self):
        return BatchLimits(30, mixes_recordings=True)

    def transcribe_chunks(self, chunks):
        return [TranscriptSegment(chunk.start, chunk.end, []) for chunk in chunks]


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.setattr(pipeline, "count_cores", lambda: 8)


@pytest.mark.usefixtures("eight_cores")
def test_concurrent_segmentation_assigns_segments_to_their_recordings():
    sentence, counts = np.concatenate([read_probe_clip(), make_silence(2)]), [12, 1, 0, 3, 9, 0, 2]
    blocks = [Block(index * len(sentence), sentence[:, None]) for index in range(max(counts))]
    recordings = [Recording(blocks=blocks[:count]) for count in counts]
    results = list(transcribe_recordings(EmptyRecogniser(), recordings))
    assert [len(recording.segments) for recording in results] == counts
    for recording in results:
        sentence_indices = [int(segment.end * RATE_HZ // len(sentence)) for segment in recording.segments]
        assert sentence_indices == list(range(len(sentence_indices)))


@pytest.mark.usefixtures("eight_cores")
def test_interrupt_does_not_wait_for_a_long_silence():
    def raise_interrupt():
        raise KeyboardInterrupt
        yield

    counter = itertools.count()
    day = (Block(second * RATE_HZ, make_silence(1)[:, None]) for second in itertools.islice(counter, 86_400))
    with pytest.raises(KeyboardInterrupt):
        list(
            transcribe_recordings(
                EmptyRecogniser(), [Recording(blocks=raise_interrupt()), Recording(blocks=day)]
            )
        )
    assert next(counter) < 86_400


@pytest.mark.parametrize("block_count", [6, 7])
def test_long_recording_is_decoded_in_another_thread_with_identical_segments(block_count, monkeypatch):
    sentence, thread_ids = np.concatenate([read_probe_clip(), make_silence(2)]), set()

    def generate_blocks():
        for index in range(block_count):
            thread_ids.add(threading.get_ident())
            yield Block(index * len(sentence), sentence[:, None])

    (expected,) = transcribe_recordings(EmptyRecogniser(), [Recording(blocks=list(generate_blocks()))])
    thread_ids.clear()
    monkeypatch.setattr(pipeline, "_PREFETCH_BLOCK_COUNT", 3)
    (actual,) = transcribe_recordings(EmptyRecogniser(), [Recording(blocks=generate_blocks())])
    assert actual == expected and len(actual.segments) == block_count
    assert len(thread_ids) == 2


@pytest.mark.parametrize("architecture", ["base", "xls-r"])
def test_packed_chunks_give_the_posteriors_of_transformers(architecture, tmp_path):
    checkpoint, upstream_model = build_tiny_checkpoint(architecture)
    checkpoint.save(tmp_path / "model")
    waveforms = [synthesize_speech(text) for text in ("bad cab", "a", "deaf face fed bee")]
    segments = open_recogniser(tmp_path / "model").transcribe_chunks(
        [Chunk(0, 9, samples, 0) for samples in waveforms]
    )
    for waveform, segment in zip(waveforms, segments, strict=True):
        inputs = Wav2Vec2FeatureExtractor()(waveform, sampling_rate=RATE_HZ, return_tensors="pt")
        with torch.no_grad():
            expected = upstream_model.eval()(inputs.input_values).logits[0].log_softmax(-1).numpy()
        error = np.linalg.norm(segment.posteriors.log_probs_TV - expected)
        assert error < 0.05 * np.linalg.norm(expected - expected.mean(0))

"""wav2vec2-base-960h, from the hub."""

from dataclasses import astuple, replace

import pytest

from fl_app.audio.segment_reader import read_audio
from fl_app.common.files import get_package_data_path
from fl_app.corpus.source_config import Location
from fl_app.federation.host.config import AllowedModel
from fl_app.federation.host.initial_model import locate_model
from fl_app.federation.protocol.error_codes import RequestRejected
from fl_app.federation.site.corpus_rows import read_rows
from fl_app.models.checkpoint import read_checkpoint
from fl_app.models.delimiter_detection import PROBE_CLIP_PATHS, detect_final_delimiter
from fl_app.models.initialization import initialize_checkpoint
from fl_app.scoring.error_counts import count_errors_per_utterance, sum_error_counts
from fl_app.text.character_sets import CHARACTERS_BY_LANGUAGE
from fl_app.text.normalise import normalise
from fl_app.training.inference import compute_pack_losses, transcribe_clips
from fl_app.training.recipe import Recipe
from tests.sample_audio import SPEECH, needs_speech, skip_missing_model
from tests.sclite import needs_sclite, run_sclite
from tests.tiny import build_tiny_checkpoint


@pytest.fixture(scope="module")
def pretrained():
    try:
        directory = locate_model(AllowedModel(name="facebook/wav2vec2-base-960h"))
    except RequestRejected as error:
        skip_missing_model(error.local_detail)
    return initialize_checkpoint(read_checkpoint(directory), CHARACTERS_BY_LANGUAGE["en"], Recipe(), 0)


def transcribe_examples(trainer):
    clips = [example.clip for example in trainer.examples]
    return list(transcribe_clips(trainer.model, trainer.cache, clips, 100))


def test_labels_follow_the_checkpoints_convention(make_trainer, pretrained):
    text = "please bring me some cold water"
    trainer = make_trainer(pretrained, [(text, read_audio(PROBE_CLIP_PATHS[2], max_s=30))], layers=2)
    model, cache, examples = trainer.model, trainer.cache, trainer.examples
    assert len(pretrained.alphabet.tokens) == 32 and pretrained.alphabet.final_delimiter is None
    assert list(transcribe_clips(model, cache, [examples[0].clip], 100)) == [text]

    model.alphabet = replace(pretrained.alphabet, final_delimiter=model.detect_final_delimiter())
    assert next(compute_pack_losses(model, cache, examples, 100))[0] < 0.5
    model.alphabet = replace(pretrained.alphabet, final_delimiter=False)
    assert next(compute_pack_losses(model, cache, examples, 100))[0] > 5


def test_added_characters_do_not_change_the_transcripts(make_trainer, pretrained):
    clips = [
        ("", read_audio(path, max_s=30))
        for path in sorted(get_package_data_path("demo/corpora/site-1/train").glob("*.opus"))[:2]
    ]
    hypotheses = []
    for checkpoint in (
        pretrained,
        initialize_checkpoint(pretrained, CHARACTERS_BY_LANGUAGE["fr"], Recipe(), 0),
    ):
        trainer = make_trainer(checkpoint, clips, layers=0)
        hypotheses.append(transcribe_examples(trainer))
    assert all(hypotheses[0]) and hypotheses[0] == hypotheses[1]


def test_a_model_that_never_emits_the_delimiter_gets_no_final_delimiter(make_trainer):
    checkpoint, _ = build_tiny_checkpoint()
    checkpoint.tensors["lm_head.bias"][checkpoint.alphabet.delimiter_id] = -100
    assert not detect_final_delimiter(make_trainer(checkpoint, []).model)


@needs_sclite
@needs_speech
def test_counts_on_real_hypotheses_equal_those_of_sclite(make_trainer, pretrained, tmp_path):
    rows = [
        row for _, row in read_rows([Location(path=SPEECH / "speechocean762")], "en", test_only=False)[1][:25]
    ]
    trainer = make_trainer(pretrained, [("", read_audio(row.path, max_s=30)) for row in rows], layers=0)
    hypotheses = transcribe_examples(trainer)
    references = [normalise(row.text, "en") for row in rows]
    counts = count_errors_per_utterance(references, hypotheses)
    assert counts == run_sclite(tmp_path, references, hypotheses)
    assert min(astuple(sum_error_counts(counts))) > 0

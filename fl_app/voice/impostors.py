"""Reads imitations or cloned voices that the user supplies, each of one speaker of the corpus."""

import re
from collections.abc import Container, Sequence
from functools import partial
from pathlib import Path

from fl_app.audio.decoding import UnreadableAudio
from fl_app.common.process_pool import map_in_processes
from fl_app.corpus.degradation import list_recordings
from fl_app.errors import UserError
from fl_app.voice.features import TooLittleSpeech, VoiceFeatureExtractor
from fl_app.voice.speakers import FeaturesByCondition, ValidationSpeaker, extract_for_each_condition
from fl_app.voice.speech_extraction import MAX_SPEECH_S, read_speech
from fl_app.voice.trials import Impostor


def find_targets(directory: Path, labels: Container[str]) -> dict[str, str]:
    """Return each recording's target: the one of `labels` that is a parent directory or a name prefix."""
    targets = {}
    for path in list_recordings(directory):
        stem, parent = Path(path).stem, Path(path).parent
        parents = parent.relative_to(directory.resolve()).parts if directory.is_dir() else ()
        prefixes = [stem[: separator.start()] for separator in re.finditer(r"[-_. ]|$", stem)]
        if not (target := next((name for name in (*parents, *reversed(prefixes)) if name in labels), None)):
            raise UserError(
                f"{path}: expected the label of the imitated speaker in its path, found no speaker of the "
                "corpus. Name it SPEAKER/any.wav or SPEAKER-any.wav."
            )
        targets[path] = target
    return targets


def read_impostors(
    targets: dict[str, str], speakers: Sequence[ValidationSpeaker], extractor: VoiceFeatureExtractor
) -> tuple[list[Impostor], list[tuple[str, str]]]:
    """Return the usable recordings among `targets`, and the path of each other one with the reason."""
    indices = {speaker.label: index for index, speaker in enumerate(speakers)}
    paths = [path for path in targets if targets[path] in indices]
    results = dict(zip(paths, map_in_processes(partial(_try_extract, extractor), paths), strict=True))
    impostors, excluded = [], []
    for path, target in targets.items():
        if isinstance(result := results.get(path, f"imitates {target}, who is not in the validation"), str):
            excluded.append((path, result))
        else:
            impostors.append(Impostor(indices[target], result))
    if not impostors:
        raise UserError(f"--impostors: expected a usable recording, found none. {': '.join(excluded[0])}")
    return impostors, excluded


def _try_extract(extractor: VoiceFeatureExtractor, path: str) -> FeaturesByCondition | str:
    try:
        speech = read_speech(path, MAX_SPEECH_S).speech
        return extract_for_each_condition(extractor, speech, is_questioned=True)
    except (UnreadableAudio, TooLittleSpeech) as error:
        return str(error)

"""Predicts whether the selection history would make a node reject its next job. It writes nothing."""

import math

from fl_app.audio.decoding import UnreadableAudio
from fl_app.audio.segment_reader import SegmentReader
from fl_app.corpus.transcript_cleanup import extract_spoken_text
from fl_app.federation.host.config import SiteSettings
from fl_app.federation.site.admission import JobRegistry
from fl_app.federation.site.corpus_rows import CorpusRows, sort_for_sequential_reading
from fl_app.federation.site.journal import Journal
from fl_app.federation.site.selection import (
    MinimumSize,
    SelectionHistory,
    SetKind,
    compute_keys,
    restrict_to_blocks,
)
from fl_app.text.languages import get_normaliser_language
from fl_app.text.normalise import normalise

# A part of more than this many times `min_utterances` can spare a block, and would be slow to hash.
_MAX_SIZE_FACTOR = 10


def predict_selection_conflict(settings: SiteSettings, kind: SetKind, rows: CorpusRows) -> str | None:
    """Return why a job in the latest job's languages would be rejected for the part `rows`, or None."""
    if len(rows) > _MAX_SIZE_FACTOR * settings.min_utterances:
        return None
    history = SelectionHistory(settings.state_dir, run_id="")
    records = JobRegistry(settings.state_dir).read_all()
    if not (jobs := [record.job for record in records if record.job.run_id in history.by_run]):
        return None
    secret, used_sets = Journal(settings.state_dir, jobs[-1].run_id).secret, history.list_sets(kind)
    candidates, reader, languages = {}, SegmentReader(), jobs[-1].languages
    rows = [pair for pair in rows if pair[1].language in ("", *languages)]
    for _, row in sort_for_sequential_reading(rows, math.inf):
        text = normalise(extract_spoken_text(row), get_normaliser_language(row.language or languages[0]))
        key, speaker_key = compute_keys(secret, row, "", text)  # The key of an unscorable test row.
        if not row.error and not any(key in used for used in used_sets):
            try:
                key, speaker_key = compute_keys(secret, row, reader.compute_hash(row.path, row.segment), text)
            except UnreadableAudio:
                if kind == "training":
                    continue
        candidates[key] = speaker_key
    minimum = MinimumSize.from_speakers(settings.min_utterances, (row.speaker for _, row in rows))
    if minimum.is_met_by(candidates) and not restrict_to_blocks(candidates, used_sets, minimum):
        return minimum.describe_conflict(kind)
    return None

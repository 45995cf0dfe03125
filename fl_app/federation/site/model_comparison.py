"""Computes paired intervals and subgroup totals at the node, so that no speaker's own counts are sent."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from fl_app.federation.host.config import SiteSettings
from fl_app.federation.host.run_store import RunStore, list_stored_runs
from fl_app.federation.protocol.replies import ModelComparison, SubgroupCounts, WerDifferenceInterval
from fl_app.federation.site.admission import JobRegistry
from fl_app.federation.site.hypothesis_store import ScoredUtterance, StoredHypotheses, read_hypotheses
from fl_app.federation.site.language_counts import admit_languages, count_language_errors
from fl_app.federation.site.selection import SelectionHistory
from fl_app.scoring.speaker_statistics import SpeakerGroup, compute_paired_interval, find_speaker_groups
from fl_app.scoring.suppression import MIN_CELL_SPEAKERS, can_isolate_members

MAX_EARLIER_RUNS = 10


def compare_models(
    run: RunStore, settings: SiteSettings, test_fingerprint: str, test_keys: Sequence[str]
) -> ModelComparison:
    """Compare the models of `run` with each other, and with those of recent runs on the same test part.

    The latter lets reports be joined. `test_keys` has the selection history's key of each scored utterance.
    """

    def read_comparable_models(store: RunStore) -> list[StoredHypotheses]:
        stored_models = read_hypotheses(store).values()
        return [model for model in stored_models if model.test_fingerprint == test_fingerprint]

    if not (run_models := read_comparable_models(run)):
        return ModelComparison(differences=(), cells=())
    earlier_runs = [
        store
        for store in list_stored_runs(settings.state_dir)
        if store.run_id != run.run_id and store.hypothesis_directory.exists()
    ][-MAX_EARLIER_RUNS:]
    models = run_models + [model for store in earlier_runs for model in read_comparable_models(store)]
    errors = {
        model.weights_hash: np.array([counts.errors for counts in model.count_errors()], int)
        for model in models
    }
    utterances, run_hashes = run_models[0].lines, [model.weights_hash for model in run_models]
    speakers = [utterance.speaker for utterance in utterances]
    word_counts = np.array([len(utterance.said.split()) for utterance in utterances], int)
    hash_pairs = dict.fromkeys(
        (model.weights_hash, baseline.weights_hash)
        for model, baseline in product(models, models)
        if model.model == "federated"
        and baseline.model in ("initial", "site", "pooled")
        and (model.weights_hash in run_hashes or baseline.weights_hash in run_hashes)
    )
    differences = tuple(
        WerDifferenceInterval(model=model, baseline=baseline, **interval._asdict())
        for model, baseline in hash_pairs
        if (interval := compute_paired_interval(speakers, errors[model] - errors[baseline], word_counts))
    )
    history, languages = SelectionHistory(settings.state_dir, run.run_id), []
    if (record := JobRegistry(settings.state_dir).read(run.run_id)) and record.job.is_multilingual:
        languages = admit_languages(utterances, test_keys, history, settings.min_utterances)
    groups = find_speaker_groups(utterances, word_counts, settings.accents)
    if len({utterance.language for utterance in utterances}) > 1:
        groups = _drop_isolating_groups(groups, utterances)
    subgroups = tuple(
        SubgroupCounts(
            attribute=group.attribute,
            label=group.label,
            speakers=group.speaker_count,
            words=int(word_counts[group.utterance_indices].sum()),
            errors={model: int(errors[model][group.utterance_indices].sum()) for model in run_hashes},
        )
        for group in _admit_groups(groups, test_keys, history, settings.min_utterances)
    )
    lines = {model.weights_hash: model.lines for model in run_models}
    language_counts = tuple(count_language_errors(language, lines) for language in languages)
    return ModelComparison(differences=differences, cells=subgroups, languages=language_counts)


def _drop_isolating_groups(
    groups: Sequence[SpeakerGroup], utterances: Sequence[ScoredUtterance]
) -> list[SpeakerGroup]:
    """Return the `groups` that, with the total of each language, do not isolate a few speakers."""
    members = [f"{utterance.language} {utterance.speaker}" for utterance in utterances]
    sets = [
        {member for member in members if member.startswith(f"{language} ")}
        for language in {utterance.language for utterance in utterances}
    ]
    kept = []
    for group in groups:
        group_members = {members[index] for index in group.utterance_indices}
        if not can_isolate_members([*sets, group_members], set(members), MIN_CELL_SPEAKERS):
            sets.append(group_members)
            kept.append(group)
    return kept


def _admit_groups(
    groups: Sequence[SpeakerGroup], test_keys: Sequence[str], history: SelectionHistory, min_utterances: int
) -> list[SpeakerGroup]:
    """Record and return the `groups` that, with all totals ever sent, isolate no set below the minimum."""
    sent_sets, admitted = history.list_sent_test_sets(), []
    for group in groups:
        keys = frozenset(test_keys[index] for index in group.utterance_indices)
        if keys not in sent_sets:
            if can_isolate_members([*sent_sets, keys], keys.union(*sent_sets), min_utterances):
                continue
            sent_sets.add(keys)
            history.current.groups.append(sorted(keys))
        admitted.append(group)
    history.save()
    return admitted

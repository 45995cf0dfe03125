"""Computes a model's error counts on a node's test part, and its loss on the validation part."""

import math
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from fl_app.federation.protocol.job import DataLimits
from fl_app.federation.protocol.replies import EvaluationCounts, round_coarsely
from fl_app.federation.site.dataset import NodeDataset
from fl_app.federation.site.hypothesis_store import ScoredUtterance
from fl_app.federation.site.model_runtime import ModelRuntime
from fl_app.scoring.error_counts import count_character_errors, count_errors
from fl_app.training.inference import LogProbsCallback, compute_pack_losses, transcribe_clips

# A training part up to this size replaces the validation part of a corpus that is too small to have one.
_MAX_TRAIN_UTTERANCES_FOR_LOSS = 100


def evaluate_model(
    runtime: ModelRuntime,
    dataset: NodeDataset,
    limits: DataLimits,
    normalise: Callable[[str, str], str],
    progress: Callable[[float], None],
    on_log_probs: LogProbsCallback | None,
) -> tuple[EvaluationCounts, list[ScoredUtterance]]:
    """Return the totals for `runtime.weights`, and each test utterance with its hypothesis."""
    model, cache, max_pack_s = runtime.model, runtime.cache, runtime.pack_budget.max_pack_s
    model.set_weights(runtime.weights.tensors)
    loss_part, loss_examples = "validation", dataset.validation
    if not dataset.is_validation_reportable:
        uses_train_loss = limits.validation_share and len(dataset.train) <= _MAX_TRAIN_UTTERANCES_FOR_LOSS
        loss_part, loss_examples = "train", dataset.train if uses_train_loss else []
    total_count = len(dataset.test) + len(loss_examples)

    hypotheses: list[str] = []
    clips = [example.clip for example in dataset.test]
    for text in transcribe_clips(model, cache, clips, max_pack_s, on_log_probs):
        hypotheses.append(normalise(text, dataset.test_rows[len(hypotheses)].language))
        progress(len(hypotheses) / total_count)
    empty_fraction = hypotheses.count("") / max(len(hypotheses), 1)
    hypotheses += [""] * len(dataset.unscorable_rows)
    references = [example.text for example in dataset.test] + [row.text for row in dataset.unscorable_rows]

    loss, label_count, done_count = 0.0, 0, len(dataset.test)
    for pack_loss, pack_label_count, size in compute_pack_losses(model, cache, loss_examples, max_pack_s):
        loss, label_count, done_count = loss + pack_loss, label_count + pack_label_count, done_count + size
        progress(done_count / total_count)
    loss_fields: dict[str, Any] = {"validation_loss_sum": 0, "validation_labels": 0} | {
        f"{loss_part}_loss_sum": round_coarsely(loss) if math.isfinite(loss) else None,
        f"{loss_part}_labels": label_count,
    }
    counts = EvaluationCounts(
        weights_hash=runtime.weights.hash,
        **asdict(count_errors(references, hypotheses)),
        characters=sum(map(len, references)),
        character_errors=count_character_errors(references, hypotheses),
        empty_share=empty_fraction,
        **loss_fields,
    )
    rows = dataset.test_rows + dataset.unscorable_rows
    return counts, [
        ScoredUtterance(**row._asdict(), said=reference, heard=hypothesis)  # It ignores the other fields.
        for row, reference, hypothesis in zip(rows, references, hypotheses, strict=True)
    ]

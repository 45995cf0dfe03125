"""Lists a model's worst utterances and most frequent confusions. The output never leaves the node."""

from collections import Counter
from collections.abc import Sequence

from fl_app.common.text_table import format_table
from fl_app.federation.site.hypothesis_store import StoredHypotheses
from fl_app.scoring.error_counts import align_words

_GAP = "*"


def format_error_analysis(hypotheses: StoredHypotheses, max_entry_count: int) -> str:
    """Return up to `max_entry_count` aligned utterances, worst first, and as many confusions."""
    entries, is_multilingual = [], len({utterance.language for utterance in hypotheses.lines}) > 1
    for utterance in hypotheses.lines:
        pairs = align_words(utterance.said.split(), utterance.heard.split())
        if errors := [pair for pair in pairs if pair[0] != pair[1]]:
            name = f"{utterance.id!r} ({utterance.language})" if is_multilingual else repr(utterance.id)
            heading = f"{name}: {len(errors)} wrong, {len(utterance.said.split())} said"
            entries.append((errors, f"{heading}\n{_format_alignment(pairs)}"))
    if not (worst_entries := sorted(entries, key=lambda entry: -len(entry[0]))[:max_entry_count]):
        return f"The {hypotheses.model} model made no errors on this node's test part."
    confusions = Counter(pair for errors, _ in entries for pair in errors).most_common(max_entry_count)
    rows = [[" -> ".join(word or _GAP for word in pair), str(count)] for pair, count in confusions]
    title = f"The utterances with most errors, by the {hypotheses.model} model. {_GAP} marks a missing word."
    table = format_table([["said -> heard", "times"], *rows])
    return "\n\n".join([title, *(text for _, text in worst_entries), table])


def _format_alignment(pairs: Sequence[tuple[str, str]]) -> str:
    columns = [("said: ", "heard:", "")]
    for reference, hypothesis in pairs:
        mark = "" if reference == hypothesis else "I" if not reference else "S" if hypothesis else "D"
        columns.append((reference or _GAP, hypothesis or _GAP, mark))
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return "\n".join("  " + " ".join(row).rstrip() for row in zip(*padded, strict=True))

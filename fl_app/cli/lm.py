"""`fedasr lm build`, and the option group of the commands that decode with a language model."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from fl_app.cli.corpus_options import ReadOptions, TextLanguageOption, resolve_language
from fl_app.cli.parameters import JsonFlag, declare_argument, declare_option
from fl_app.cli.terminal import handle_sigterm, print_message, track_progress
from fl_app.errors import UserError

if TYPE_CHECKING:
    from fl_app.lm.beam_search import BeamSettings


@dataclass(frozen=True)
class LmOptions:
    """Beam search with a language model. An unset weight defaults to that of a model's bundled one."""

    lm_path: Annotated[
        Path | None, declare_option("--lm ARPA", "Decode with this n-gram language model (.arpa, .arpa.gz).")
    ] = None
    width: Annotated[int | None, declare_option("--beam N", "Beam search width (default: 256).")] = None
    alpha: Annotated[
        float | None, declare_option("--alpha X", "Weight of the language model (default: 0.5).")
    ] = None
    beta: Annotated[float | None, declare_option("--beta X", "Word insertion bonus (default: 1.5).")] = None

    def to_beam_settings(self) -> "BeamSettings":
        """Return the validated settings of the search."""
        from fl_app.lm.beam_search import BeamSettings

        return BeamSettings(BeamSettings.width if self.width is None else self.width, self.alpha, self.beta)

    def check_beam_options(self, *, has_lm: bool) -> None:
        """Raise `UserError` if a beam option is set although no language model is in use."""
        if not has_lm and (self.width, self.alpha, self.beta) != (None, None, None):
            raise UserError("--beam, --alpha and --beta need a language model. Add --lm, or remove them.")


@handle_sigterm()
def build_language_model(
    sources: Annotated[
        list[Path], declare_argument("SOURCE", "A text file, a directory of .txt files, or a corpus.")
    ],
    output_path: Annotated[Path, declare_option("--out FILE", "Output file: NAME.arpa or NAME.arpa.gz.")],
    read_options: ReadOptions,
    order: Annotated[int, declare_option("--order N", "Length of the longest n-gram, 1 to 6.")] = 3,
    language: TextLanguageOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Estimate a Kneser-Ney model from text, in ARPA format.

    Of a corpus, only the transcripts of the training part are read.
    """
    from fl_app.lm.arpa_writer import check_replaceable, save_arpa
    from fl_app.lm.kneser_ney import estimate_model
    from fl_app.lm.ngrams import MARKERS
    from fl_app.lm.text_sources import read_sentences

    check_replaceable(output_path)
    locations = [read_options.to_location(path) for path in sources]
    sentences = read_sentences(locations, resolve_language(language), print_message)
    estimate = estimate_model(track_progress(sentences, unit="lines"), order)
    save_arpa(estimate.model, output_path)
    if orders := ", ".join(f"{length}-grams" for length in estimate.fallback_orders):
        print_message(f"The text is too small or repetitive to fit discounts for {orders}; used defaults.")
    ngram_counts = [len(ngrams.keys) for ngrams in estimate.model.orders]
    summary = {
        "path": str(output_path),
        "sentences": estimate.sentence_count,
        "words": estimate.word_count,
        "vocabulary": len(estimate.model.words) - len(MARKERS),
        "ngrams": ngram_counts,
        "stock_discounts": estimate.fallback_orders,
    }
    template = "{path}: {total:,} n-grams from {words:,} words, {vocabulary:,} of them different."
    print(json.dumps(summary) if as_json else template.format(total=sum(ngram_counts), **summary))

"""`fedasr evaluate` and `fedasr route fit`."""

from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from fl_app.cli.corpus_options import (
    CORPUS_HELP,
    DegradationOptions,
    ReadOptions,
    declare_language,
    resolve_language,
)
from fl_app.cli.parameters import (
    JsonFlag,
    OptionalOutputDirectory,
    OutputDirectory,
    declare_argument,
    declare_option,
)
from fl_app.cli.recogniser_options import RecogniserOptions, RouterOption, open_recognisers
from fl_app.cli.terminal import create_output_directory, print_message, print_output, track_progress
from fl_app.errors import UserError

if TYPE_CHECKING:
    from fl_app.evaluation.test_set import EvaluationSet


@dataclass(frozen=True)
class CorpusListOptions:
    """Several corpora and their languages."""

    paths: Annotated[list[Path], declare_argument("CORPUS", CORPUS_HELP)]
    read_options: ReadOptions
    languages: Annotated[
        tuple[str, ...], declare_language("Once for all corpora, or once for each (default: detected).")
    ] = ()

    def read_sets(self, part: Literal["train", "test"]) -> list["EvaluationSet"]:
        """Read `part` of each corpus, or all of a corpus that has no train and test parts."""
        from fl_app.corpus.load import Corpus
        from fl_app.evaluation.test_set import EvaluationSet

        if len(self.languages) not in (0, 1, len(self.paths)):
            raise UserError(
                f"--language: expected it once, or once for each of the {len(self.paths)} corpora; "
                f"found it {len(self.languages)} times."
            )
        names, sets = [path.resolve().name for path in self.paths], {}
        for path, name, language in zip(self.paths, names, cycle(self.languages or [None])):
            corpus = Corpus(self.read_options.to_location(path), language and resolve_language(language))
            rows = list(corpus)
            if {row.part for row in rows} >= {"train", "test"}:
                rows = getattr(corpus.split_rows(rows), part)
            unique_name = name if names.count(name) == 1 else str(path)
            sets[corpus.path] = EvaluationSet.from_utterances(unique_name, rows, language)
            for note in corpus.notes:
                print_message(note)
        return list(sets.values())


def _report_read_errors(sets: list["EvaluationSet"], consequence: str) -> None:
    for error in (error for item in sets for error in item.read_errors.values()):
        print_message(f"{consequence}: {error}")


def compare_recognisers(
    *,
    options: RecogniserOptions,
    router: RouterOption = None,
    corpora: CorpusListOptions,
    output_directory: OptionalOutputDirectory = None,
    as_json: JsonFlag = False,
    clean_only: Annotated[bool, declare_option("--clean-only", "Skip the degraded copy.")] = False,
    degradation: DegradationOptions,
) -> None:
    """Compare the word error rates of recognisers on corpora.

    Repeat --model for each recogniser. Each is scored on the test speech and on a degraded copy of it.
    """
    from fl_app.evaluation.compare import evaluate_recognisers
    from fl_app.evaluation.html_report import format_evaluation, write_evaluation

    degrader = None if clean_only else degradation.create_degrader()
    with create_output_directory(output_directory) as directory:
        sets, recognisers = corpora.read_sets("test"), open_recognisers(options, router, to_compare=True)
        pass_count = len(recognisers) * (2 if degrader else 1)
        with track_progress(None, pass_count * sum(len(item.utterances) for item in sets)) as bar:
            evaluation = evaluate_recognisers(sets, recognisers, degrader, bar.update)
        if directory:
            write_evaluation(evaluation, directory)
    _report_read_errors(sets, "Scored as deletions")
    print_output(evaluation.model_dump_json() if as_json else format_evaluation(evaluation))
    if output_directory:
        print_message(f"Open {output_directory / 'evaluation.html'}")


def train_router(
    options: RecogniserOptions,
    output_directory: OutputDirectory,
    corpora: CorpusListOptions,
    denoise: Annotated[bool, declare_option("--denoise", "Subtract steady noise from the features.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Learn which recogniser is best for which audio.

    Repeat --model for each recogniser. Pass the result to `transcribe`, `spot` or `evaluate` with --router.
    """
    from fl_app.routing.training import fit_router

    with create_output_directory(output_directory) as directory:
        sets, recognisers = corpora.read_sets("train"), open_recognisers(options, None)
        with track_progress(None, len(recognisers) * sum(len(item.utterances) for item in sets)) as bar:
            router = fit_router(sets, recognisers, denoise=denoise, progress=bar.update)
        router.write(directory or output_directory)
    _report_read_errors(sets, "Skipped")
    print_output(router.findings.model_dump_json() if as_json else router.findings.format_summary())

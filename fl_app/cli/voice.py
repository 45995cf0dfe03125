"""`fedasr voice`: validate a voice comparison system, and compare recordings with it."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from fl_app.cli.corpus_options import ReadOptions
from fl_app.cli.parameters import (
    JsonFlag,
    OutputDirectory,
    check_new_file,
    check_range,
    declare_argument,
    declare_option,
)
from fl_app.cli.terminal import handle_sigterm, print_message
from fl_app.common.files import write_text

_CHANNEL_HELP = "Channel to use, from 1. Required if the channels differ."


@handle_sigterm()
def validate_voice_system(
    corpus_path: Annotated[Path, declare_argument("CORPUS", "A directory or manifest, with speaker ids.")],
    output_directory: OutputDirectory,
    read_options: ReadOptions,
    embedding: Annotated[
        str | None,
        declare_option(
            "--embedding MODEL",
            "Speaker model: an ONNX file, the directory or hub id of an x-vector model, or none "
            "(default: WeSpeaker ResNet34-LM, if available).",
        ),
    ] = None,
    background_paths: Annotated[
        tuple[Path, ...], declare_option("--background CORPUS", "A reference population. Repeatable.")
    ] = (),
    impostors: Annotated[
        Path | None, declare_option("--impostors DIR", "Imitations, as SPEAKER/any.wav or SPEAKER-any.wav.")
    ] = None,
    formant_bandwidths: Annotated[
        bool, declare_option("--formant-bandwidths/--no-formant-bandwidths", "Use the formants' bandwidths.")
    ] = True,
    formant_deltas: Annotated[
        bool, declare_option("--formant-deltas/--no-formant-deltas", "Use the formants' rates of change.")
    ] = False,
    max_speakers: Annotated[int, declare_option("--max-speakers N", "Use at most N speakers.")] = 300,
    as_json: JsonFlag = False,
) -> None:
    """Measure error rates on a corpus, and save the validated system."""
    from fl_app.corpus.load import Corpus
    from fl_app.voice.evaluate import ValidationOptions, validate_systems
    from fl_app.voice.text_report import format_systems, format_validation

    corpus = Corpus(read_options.to_location(corpus_path))
    background_options = ReadOptions(encoding=read_options.encoding)
    options = ValidationOptions(
        max_speaker_count=max_speakers,
        embedding=embedding,
        formant_bandwidths=formant_bandwidths,
        formant_deltas=formant_deltas,
        background=[Corpus(background_options.to_location(path)) for path in background_paths],
        impostors=impostors,
    )
    validation = validate_systems(corpus, output_directory, options, print_message)
    if as_json:
        print_message(format_systems(validation))
    print(validation.model_dump_json() if as_json else format_validation(validation))
    print_message(f"Saved the system and its report: {output_directory / 'validation.html'}")


def compare_voices(
    known: Annotated[Path, declare_argument("KNOWN", "A recording of only the known speaker.")],
    questioned: Annotated[Path, declare_argument("QUESTIONED", "A recording of one voice, or a directory.")],
    system: Annotated[Path, declare_option("--system DIR", "The output directory of `voice evaluate`.")],
    condition: Annotated[
        Literal["recorded", "telephone"],
        declare_option("--condition", "Which validation applies; telephone simulates a questioned call."),
    ] = "recorded",
    trim: Annotated[bool, declare_option("--trim", "Cut speech to the longest validated duration.")] = False,
    known_channel: Annotated[int | None, declare_option("--known-channel N", _CHANNEL_HELP)] = None,
    questioned_channel: Annotated[int | None, declare_option("--questioned-channel N", _CHANNEL_HELP)] = None,
    embedding: Annotated[
        str | None, declare_option("--embedding MODEL", "The system's speaker model, if it has moved.")
    ] = None,
    html_path: Annotated[Path | None, declare_option("--page FILE", "Also write a new HTML report.")] = None,
    as_json: Annotated[bool, declare_option("--json", "Print one JSON line for each recording.")] = False,
) -> None:
    """Compute a likelihood ratio: same speaker or different ones.

    If QUESTIONED is a directory, its recordings are ranked by their ratios.
    """
    from fl_app.voice.case_recordings import ComparisonOptions
    from fl_app.voice.compare import compare_recordings
    from fl_app.voice.text_report import format_comparisons

    check_range("--known-channel", known_channel, 1)
    check_range("--questioned-channel", questioned_channel, 1)
    check_new_file(html_path)
    options = ComparisonOptions(
        condition=condition,
        allow_trim=trim,
        embedding=embedding,
        known_channel=known_channel,
        questioned_channel=questioned_channel,
    )
    results = compare_recordings(known, questioned, system, options)
    if html_path:
        from fl_app.voice.html_report import render_voice_report

        write_text(html_path, render_voice_report("comparison.html", comparisons=results))
    lines = [result.model_dump_json() for result in results] if as_json else [format_comparisons(results)]
    with suppress(BrokenPipeError):  # For example, when piped into `head`.
        print("\n".join(lines))

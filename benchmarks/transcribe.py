"""Transcription against the transformers pipeline, on short clips and on the same clips as one long file.

Models are loaded beforehand. fedasr's times include reading, hashing and decoding the files; the pipeline
gets decoded audio. `--hours` instead runs the command on a recording of that length, to measure its memory.
`--only channels` times only decoding and segmentation, on mono and on three kinds of stereo.
"""

import json
import os
import subprocess
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from pathlib import Path

import numpy as np
import soundfile
from inputs import BASE_MODEL, LabelledClip, read_clips, sum_audio_s
from interleaving import restore_kernel_caches, run_interleaved
from process_metrics import FEDASR
from table import Row, create_parser, print_progress, print_results

from fl_app.audio.decoding import decode_blocks
from fl_app.audio.segment_reader import read_audio
from fl_app.models.hub import resolve_model_directory
from fl_app.models.model_files import read_json
from fl_app.models.parakeet.family import HOP_SAMPLES
from fl_app.recognition import Options, open_recogniser, transcribe
from fl_app.recognition.segmentation import split_into_chunks
from fl_app.scoring.error_counts import count_errors
from fl_app.text.normalise import normalise

RATE_HZ = 16_000
PassFunction = Callable[[], list[str]]


def prepare_fedasr(model: str, paths: list[Path], warm_up_path: Path, fp32: bool) -> PassFunction:
    recogniser = open_recogniser(model, Options(language="en", fp32=fp32))
    list(transcribe(warm_up_path, recogniser))
    return lambda: [transcript.text for transcript in transcribe(paths, recogniser)]


def prepare_pipeline(model: str, paths: list[Path], warm_up_path: Path, options: dict) -> PassFunction:
    """`options` has the pipeline's call arguments, and may set `bf16`. Batches are sorted by length."""
    import torch
    from transformers import pipeline

    restore_kernel_caches()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    dtype = torch.bfloat16 if options.pop("bf16", False) or device == "cuda" else torch.float32
    model_path = str(resolve_model_directory(model))
    recognise = pipeline("automatic-speech-recognition", model_path, device=device, dtype=dtype)
    if (config := recognise.model.config).model_type == "parakeet_ctc":
        # Without this ratio the pipeline would crop each chunk's frames by a stride in samples.
        config.inputs_to_logits_ratio = HOP_SAMPLES * config.encoder_config.subsampling_factor
    options = {"batch_size": 32 if device == "cuda" else 1} | options
    recognise(read_audio(warm_up_path, max_s=30), **options)
    waveforms = [read_audio(path, max_s=10**5) for path in paths]
    order = np.argsort([len(waveform) for waveform in waveforms])

    def run_pass() -> list[str]:
        results = recognise([waveforms[index] for index in order], **options)
        return [results[rank]["text"] for rank in np.argsort(order)]

    return run_pass


def select_clips(corpus: Path, minutes: float, *, test: bool) -> list[LabelledClip]:
    clips = read_clips(corpus, test=test)
    ends_s = accumulate(len(read_audio(clip.path, max_s=30)) / RATE_HZ for clip in clips)
    return [clip for clip, end_s in zip(clips, ends_s, strict=True) if end_s <= 60 * minutes]


def join_clips(clips: list[LabelledClip], path: Path, total_s: float = 0, repeats: int = 1) -> LabelledClip:
    """Concatenate `clips` at one level, `repeats` times. Quiet noise after each repeat pads to `total_s`."""
    waveforms = [read_audio(clip.path, max_s=30) for clip in clips]
    speech = np.concatenate([0.5 * waveform / np.abs(waveform).max() for waveform in waveforms])
    rng = np.random.default_rng(0)
    with soundfile.SoundFile(path, "w", RATE_HZ, 1) as file:
        for number in range(1, repeats + 1):
            file.write(speech)
            while file.frames < number * total_s * RATE_HZ / repeats:
                file.write(0.001 * rng.standard_normal(RATE_HZ))
    return LabelledClip(path, " ".join([clip.text for clip in clips] * repeats))


def compute_wer(clips: list[LabelledClip], hypotheses: list[str]) -> float:
    counts = count_errors([clip.text for clip in clips], [normalise(text, "en") for text in hypotheses])
    return 100 * counts.errors / counts.words


def measure_speed(
    args: Namespace, warm_up_path: Path, name: str, clips: list[LabelledClip], baselines: dict, target: str
) -> list[Row]:
    import torch

    task, on_gpu = (args.model, [clip.path for clip in clips], warm_up_path), torch.cuda.is_available()
    workloads = {"ours": partial(prepare_fedasr, *task, args.fp32)}
    workloads |= {label: partial(prepare_pipeline, *task, options) for label, options in baselines.items()}
    timings = run_interleaved(workloads, args.passes, (os.cpu_count() or 1) if on_gpu else 1)
    audio_s, fedasr, rows = sum_audio_s(clips), timings.pop("ours"), []
    print_progress(f"{name}: {audio_s:.0f} s, {sum(len(clip.text.split()) for clip in clips)} words")
    unit, target = ("audio-s/s", "3x") if on_gpu else ("audio-s/CPU-s", target)
    for label, timing in timings.items():
        speeds = audio_s / fedasr.later_s, audio_s / timing.later_s
        wers = compute_wer(clips, fedasr.result), compute_wer(clips, timing.result)
        rows.append(Row.from_speeds(f"{name}, {label}", unit, *speeds, target))
        rows.append(Row.from_costs(f"{name}, {label}", "WER %", *wers, "1x"))
    return rows


def measure_memory(model: str, recording: LabelledClip) -> list[Row]:
    command = [str(FEDASR), "transcribe", str(recording.path), "--model", model, "--json", "--no-cache"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        transcript = json.loads(b"".join(process.stdout or ()))
        usage = os.wait4(process.pid, 0)[2]
    name = f"{transcript['seconds'] / 60:.0f} minutes"
    return [
        Row(f"{name}: peak memory", "MiB", usage.ru_maxrss / 1024),
        Row(f"{name}: time", "CPU s", usage.ru_utime + usage.ru_stime),
        Row(name, "WER %", compute_wer([recording], [transcript["text"]])),
    ]


def measure_segmentation(source: Path, pass_count: int) -> list[Row]:
    left = read_audio(source, max_s=10**5)
    layouts = {
        "mono": [left],
        "stereo, gain": [left, 0.7 * left],
        "stereo, delay": [left, 0.7 * np.roll(left, 48)],
        "two speakers": [left, np.roll(left, len(left) // 2)],
    }
    rows, path = [], source.with_name("channels.wav")
    for name, channels in layouts.items():
        soundfile.write(path, np.column_stack(channels), RATE_HZ)
        durations_s = []
        for _ in range(pass_count + 1):  # The first pass loads the VAD model.
            start_s = time.process_time()
            chunks = split_into_chunks(decode_blocks(path, None, use_timestamps=True))
            speech_s = sum(chunk.duration_s for chunk in chunks)
            durations_s.append(time.process_time() - start_s)
        cost_ms = 1000 * min(durations_s) * RATE_HZ / len(left)
        rows.append(Row(f"{name}: segmentation", "CPU ms/audio-s", cost_ms))
        rows.append(Row(f"{name}: to recognise", "s", speech_s))
    return rows


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("corpora", type=Path, nargs="+", help="in English")
    parser.add_argument("--minutes", type=float, default=1.5, help="of each corpus")
    parser.add_argument("--train", action="store_true", help="use the training parts, as for tuning")
    parser.add_argument("--model", default=BASE_MODEL)
    parser.add_argument("--only", choices=("short", "long", "channels"))
    parser.add_argument("--fp32", action="store_true")
    parser.add_argument("--peer-bf16", action="store_true", help="also run the pipeline in bf16 on the CPU")
    parser.add_argument("--peers", nargs="+", help="the labels of the pipeline set-ups to run (default: all)")
    parser.add_argument("--passes", type=int, default=1)
    parser.add_argument("--hours", type=int)
    args = parser.parse_args()
    clips = [clip for path in args.corpora for clip in select_clips(path, args.minutes, test=not args.train)]
    if "whisper" in args.model:
        generation = {"num_beams": 5, "language": "en"}
        # Without a token limit the pipeline repeats a word hundreds of times, which would favour fedasr.
        short: dict = {"5 beams": {"generate_kwargs": generation | {"max_new_tokens": 64}}}
        long: dict = {"5 beams": {"generate_kwargs": generation, "return_timestamps": True}}
        targets = ("2.5x", "2.5x")
    elif read_json(resolve_model_directory(args.model) / "config.json")["model_type"] == "parakeet_ctc":
        short = {"batch 1": {"batch_size": 1}, "sorted batches of 4": {"batch_size": 4}}
        short["sorted batches of 8"] = {"batch_size": 8}
        long = {"one pass": {}, "30 s chunks, 1 s stride": {"chunk_length_s": 30, "stride_length_s": 1}}
        targets = ("2x", "2x")
    else:
        short, targets = {"batch 1": {}}, ("1.2x", "1.5x")
        long = {"30 s chunks": {"chunk_length_s": 30}}
        long["15 s chunks, 1 s stride"] = {"chunk_length_s": 15, "stride_length_s": 1}
    for baselines in (short, long) if args.peer_bf16 else ():
        fastest = list(baselines)[-1]
        baselines[f"{fastest}, bf16"] = baselines[fastest] | {"bf16": True}
    if args.peers:
        labels = [*short, *long]
        if unknown := set(args.peers) - set(labels):
            parser.error(f"--peers: expected some of {labels}, found {sorted(unknown)}")
        short, long = ({key: item[key] for key in item if key in args.peers} for item in (short, long))
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        recording = join_clips(clips, Path(scratch, "long.flac"))
        if args.hours:
            padded = join_clips(clips, Path(scratch, "hours.flac"), 3600 * args.hours, args.hours)
            rows = [*measure_memory(args.model, recording), *measure_memory(args.model, padded)]
        if args.only == "channels":
            rows += measure_segmentation(recording.path, args.passes)
        if args.only in (None, "short") and not args.hours:
            rows += measure_speed(args, clips[0].path, "short clips", clips, short, targets[0])
        if args.only in (None, "long") and not args.hours:
            rows += measure_speed(args, clips[0].path, "one long file", [recording], long, targets[1])
    print_results(rows, args.json)


if __name__ == "__main__":
    main()

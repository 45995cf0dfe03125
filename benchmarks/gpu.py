"""The CUDA tests and benchmarks, on random weights, in under nine minutes. It needs no network or NVFlare.

Each stage runs in its own process, so one that fails or times out leaves the other results intact; the exit
status is then 1. Besides fedasr's other dependencies it needs pytest and faster-whisper (for speech
detection). With PEFT, Parakeet trains LoRA adapters; without it, all of its layers.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from argparse import SUPPRESS
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

from table import Row, create_parser, print_progress, print_results

ROOT = Path(__file__).resolve().parent.parent
# Stage -> seconds from the start until it is stopped. A stage can use the time that earlier ones left.
DEADLINES_S = {"xls-r": 170, "parakeet": 340, "transcription": 430, "tests": 525}
TEST_KEYWORDS = ("cuda", "loss_scaling")


def measure_transcription(model_name: str, minutes: float) -> list[Row]:
    """Transcribe the demo's synthetic speech as one file. Speech detection would discard noise."""
    import torch
    from inputs import LabelledClip, locate_model, sum_audio_s
    from interleaving import run_interleaved
    from transcribe import join_clips, prepare_fedasr, prepare_pipeline

    clips = [LabelledClip(path, "") for path in sorted(ROOT.glob("demo/corpora/dummy/test/*.opus"))]
    with tempfile.TemporaryDirectory() as scratch:
        repeats = max(1, round(60 * minutes / sum_audio_s(clips)))
        recording = join_clips(clips, Path(scratch, "long.flac"), repeats=repeats)
        task = (str(locate_model(model_name, Path(scratch))), [recording.path], clips[0].path)
        workloads = {
            "ours": partial(prepare_fedasr, *task, False),
            "pipeline": partial(prepare_pipeline, *task, {"chunk_length_s": 15, "stride_length_s": 1}),
        }
        timings, audio_s = run_interleaved(workloads, 2, os.cpu_count() or 1), sum_audio_s([recording])
    unit = "audio-s/s" if torch.cuda.is_available() else "audio-s/CPU-s"
    speeds = (audio_s / timing.later_s for timing in timings.values())
    return [
        Row.from_speeds(f"one file of {audio_s / 60:.0f} minutes, against the pipeline", unit, *speeds, "3x")
    ]


def build_command(stage: str, is_tiny: bool, report_path: Path) -> list[str]:
    """Return the arguments of the Python interpreter for `stage`."""
    if stage == "tests":
        # The other test modules, and tests/conftest.py, import packages that a GPU host may lack.
        paths = [
            str(path)
            for package in ("models", "training")
            for path in sorted((ROOT / "tests" / package).glob("test_*.py"))
            if "needs_cuda" in path.read_text() or any(keyword in path.name for keyword in TEST_KEYWORDS)
        ]
        options = ["--noconftest", "-p", "tests.models.conftest", "-q", f"--junitxml={report_path}"]
        return ["-m", "pytest", *paths, *options, "-k", " or ".join(TEST_KEYWORDS)]
    prefix = "random:tiny-" if is_tiny else "random:"
    if stage == "transcription":
        return [__file__, "--json", "--transcribe", f"{prefix}xls-r", "1" if is_tiny else "30"]
    options = ["--batch", "2", "--passes", "2", "--stock-batches", "2"] if is_tiny else []
    if stage == "xls-r" and not is_tiny:
        options.append("--stock-compiled")
    if stage == "parakeet" and find_spec("peft"):
        options += ["--lora-rank", "16"]
    return [str(ROOT / "benchmarks" / "train.py"), "--json", "--model", prefix + stage, *options]


def run_stage(stage: str, is_tiny: bool, timeout_s: float) -> tuple[list[Row], str | None]:
    """Return the rows of `stage`, and the cause if it failed."""
    with tempfile.TemporaryDirectory() as scratch:
        report_path = Path(scratch, "tests.xml")
        arguments = build_command(stage, is_tiny, report_path)
        environment = os.environ | {
            "HF_HUB_OFFLINE": "1",
            "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
            "TMPDIR": scratch,  # A stage that is killed cannot delete its models.
        }
        stdout = sys.stderr if stage == "tests" else subprocess.PIPE
        with subprocess.Popen(
            [sys.executable, *arguments], cwd=ROOT, env=environment, stdout=stdout, start_new_session=True
        ) as process:
            try:
                output = process.communicate(timeout=timeout_s)[0]
            except subprocess.TimeoutExpired:
                return [], f"timed out after {timeout_s:.0f} s"
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)  # Includes the workloads' processes.
        failure = f"exit status {process.returncode}" if process.returncode else None
        if report_path.exists():
            return count_test_outcomes(report_path), failure
    if failure:
        return [], failure
    label = f"{stage}, LoRA" if "--lora-rank" in arguments else stage
    rows = [Row(**fields) for fields in json.loads(output.splitlines()[-1])]
    return [replace(row, name=f"{label}: {row.name}") for row in rows], None


def count_test_outcomes(report_path: Path) -> list[Row]:
    """Return a row for each outcome in a JUnit report."""
    counts = {
        key: int(value)
        for key, value in ElementTree.parse(report_path).getroot()[0].items()
        if value.isdigit()
    }
    failed_count = counts["failures"] + counts["errors"]
    outcomes = {
        "passed": counts["tests"] - failed_count - counts["skipped"],
        "failed": failed_count,
        "skipped": counts["skipped"],
    }
    return [Row(f"tests: {outcome}", "tests", count) for outcome, count in outcomes.items()]


def run_stages(stages: Iterable[str], is_tiny: bool) -> tuple[list[Row], list[str]]:
    """Return the rows of all `stages`, and a message for each that failed."""
    start_s, rows, failures = time.monotonic(), [], []
    for stage in stages:
        print_progress(f"{time.monotonic() - start_s:.0f} s: {stage}")
        stage_rows, failure = run_stage(stage, is_tiny, start_s + DEADLINES_S[stage] - time.monotonic())
        rows += stage_rows
        if failure:
            failures.append(f"{stage} failed: {failure}.")
    return [*rows, Row("total time", "s", time.monotonic() - start_s)], failures


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--tiny", action="store_true", help="a smoke test on tiny models, which needs no GPU")
    parser.add_argument("--only", nargs="+", choices=list(DEADLINES_S), default=DEADLINES_S)
    parser.add_argument("--transcribe", nargs=2, help=SUPPRESS)  # The process of the transcription stage.
    args, failures = parser.parse_args(), []
    if args.transcribe:
        rows = measure_transcription(args.transcribe[0], float(args.transcribe[1]))
    else:
        if not args.tiny:
            import torch

            if not torch.cuda.is_available():
                parser.error("found no CUDA GPU. --tiny runs without one.")
        rows, failures = run_stages([stage for stage in DEADLINES_S if stage in args.only], args.tiny)
    print_results(rows, args.json)
    sys.exit("\n".join(failures) or 0)


if __name__ == "__main__":
    main()

"""Scoring speed against the transformers pipeline at its best batch size, with every layer trainable."""

import os
import tempfile
from functools import partial
from pathlib import Path

from fedasr_workloads import prepare_scoring
from inputs import LabelledClip, locate_base_model, read_clips, sum_audio_s
from interleaving import run_interleaved
from table import Row, create_parser, print_results
from transformers_workloads import DEVICE
from transformers_workloads import prepare_scoring as prepare_baseline

BATCH_SIZES = {"cpu": (1, 4, 16), "cuda": (1, 8, 32, 128)}
TARGETS = {"cpu": "1.4x", "cuda": "3x"}


def measure_scoring(model: Path, clips: list[LabelledClip], scratch: Path) -> list[Row]:
    on_gpu, audio_s = DEVICE == "cuda", sum_audio_s(clips)
    baselines = {f"batch {n}": partial(prepare_baseline, model, clips, n) for n in BATCH_SIZES[DEVICE]}
    workloads = {"ours": partial(prepare_scoring, model, clips, scratch)} | baselines
    timings = run_interleaved(workloads, 3, (os.cpu_count() or 1) if on_gpu else 1)
    fedasr, best = timings["ours"], min(baselines, key=lambda name: timings[name].later_s)
    unit = "audio-s/s" if on_gpu else "audio-s/CPU-s"
    later_speeds = audio_s / fedasr.later_s, audio_s / timings[best].later_s
    first_speeds = audio_s / fedasr.first_s, audio_s / timings[best].first_s
    # Padding changes the output of a group-norm model, so batch 1 gives the pipeline's reference transcripts.
    pairs = zip(fedasr.result, timings["batch 1"].result, strict=True)
    equal_count = sum(actual.split() == expected.split() for actual, expected in pairs)
    return [
        Row.from_speeds(f"later rounds, against {best}", unit, *later_speeds, TARGETS[DEVICE]),
        Row.from_speeds(f"first round, against {best}", unit, *first_speeds),
        Row.from_speeds("transcripts with the pipeline's words", "utterances", equal_count, len(clips), "1x"),
    ]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("corpus", type=Path, help="English speech, of which the test part is used")
    parser.add_argument("--utterances", type=int, default=48)
    parser.add_argument("--model-folder", type=Path, help="default: wav2vec2-base-960h")
    args = parser.parse_args()
    clips = read_clips(args.corpus, test=True)[: args.utterances]
    model = args.model_folder or locate_base_model()
    with tempfile.TemporaryDirectory() as scratch:
        print_results(measure_scoring(model, clips, Path(scratch)), args.json)


if __name__ == "__main__":
    main()

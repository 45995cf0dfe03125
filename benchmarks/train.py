"""Training speed against the fastest transformers set-up, with PEFT for LoRA, on the same trained tensors.

--model or --job selects the model. Without --corpus the clips are noise of 1 to 20 s.
With neither, it measures the reference recipe at 32 utterances a step, against the published recipe too:
with a GPU the XLS-R-300M shape on noise, and without one wav2vec2-base on the clips of --corpus.
LayerDrop is off in every workload, so that all do the same work.
"""

import os
import tempfile
from argparse import Namespace
from functools import partial
from pathlib import Path

from fedasr_workloads import prepare_training
from inputs import (
    RANDOM_MODELS,
    XLS_R_SHAPE,
    locate_base_model,
    locate_model,
    read_clips,
    sum_audio_s,
    write_noise_clips,
    write_random_model,
)
from interleaving import run_interleaved
from table import Row, create_parser, print_results
from transformers_workloads import DEVICE, BaselineConfig
from transformers_workloads import prepare_training as prepare_baseline

from fl_app.training.recipe import Recipe

STEP_SIZE = 32
SMALL_GPU_BYTES = 14.5e9  # What is left of a 16 GB card after CUDA's own allocations.


def measure_on_gpu(scratch: Path, step_count: int, pass_count: int) -> list[Row]:
    model = write_random_model(scratch / "model", XLS_R_SHAPE)
    clips = write_noise_clips(scratch / "clips", step_count * STEP_SIZE, 1, 20)
    task, unit, audio_s = (model, clips, Recipe(epochs=1, layerdrop=0)), "audio-s/s", sum_audio_s(clips)
    published = {"published, fp32": BaselineConfig(16), "published, bf16": BaselineConfig(16, bf16=True)}
    tuned = {
        "best stock": BaselineConfig(STEP_SIZE, sort_by_length=True, bf16=True),
        "best stock, compiled": BaselineConfig(STEP_SIZE, sort_by_length=True, bf16=True, compiled=True),
    }
    workloads = {
        "ours": partial(prepare_training, *task, scratch / "cache"),
        "ours in 16 GB": partial(prepare_training, *task, scratch / "small-cache", SMALL_GPU_BYTES),
    } | {name: partial(prepare_baseline, *task, config) for name, config in (published | tuned).items()}
    timings = run_interleaved(workloads, pass_count, os.cpu_count() or 1)
    fedasr, small = timings["ours"], timings["ours in 16 GB"]
    best = min((timings[name] for name in tuned), key=lambda timing: timing.later_s)
    speeds = {name: audio_s / timing.later_s for name, timing in timings.items()}
    first_speeds = audio_s / fedasr.first_s, audio_s / best.first_s
    return [
        Row("later rounds", unit, speeds["ours"], target="3,700 on an H100"),
        *(
            Row.from_speeds(f"later rounds, against {name}", unit, speeds["ours"], speeds[name], target)
            for names, target in ((published, "20x"), (tuned, "2x"))
            for name in names
        ),
        Row.from_speeds("first round, against the best", unit, *first_speeds),
        Row.from_costs("peak memory, against the best", "GiB", fedasr.peak_gib, best.peak_gib, "2x"),
        Row("later rounds in 16 GB", unit, audio_s / small.later_s),
        Row("peak memory in 16 GB", "GiB", small.peak_gib),
    ]


def measure_on_cpu(scratch: Path, corpus: Path, step_count: int, pass_count: int, threads: int) -> list[Row]:
    model, clips = locate_base_model(), read_clips(corpus, test=False)[: step_count * STEP_SIZE]
    audio_s, unit, rows = sum_audio_s(clips), "audio-s/CPU-s", []
    baselines = {"published": BaselineConfig(16), "best stock": BaselineConfig(4, sort_by_length=True)}
    for label, recipe, published_target in (
        ("all layers", Recipe(epochs=1, layerdrop=0), "1.35x"),
        ("top two layers", Recipe(epochs=1, layerdrop=0, mask_time_prob=0, layers=2), "5x"),
    ):
        task = (model, clips, recipe)
        workloads = {"ours": partial(prepare_training, *task, scratch / "cache")}
        workloads |= {name: partial(prepare_baseline, *task, config) for name, config in baselines.items()}
        timings = run_interleaved(workloads, pass_count, threads)
        for name in baselines:
            target = published_target if name == "published" else None
            speeds = audio_s / timings["ours"].later_s, audio_s / timings[name].later_s
            first_speeds = audio_s / timings["ours"].first_s, audio_s / timings[name].first_s
            rows.append(Row.from_speeds(f"{label}, later rounds, against {name}", unit, *speeds, target))
            rows.append(Row.from_speeds(f"{label}, first round, against {name}", unit, *first_speeds))
    return rows


def read_model_and_recipe(args: Namespace) -> tuple[str, Recipe]:
    """Return those of --job, if it is given, overridden by the other options."""
    model, settings = args.model, {}
    if args.job:
        from fl_app.common.yaml_config import load_settings
        from fl_app.federation.protocol.job import Job

        job = load_settings(args.job, Job)
        model, settings = model or job.model, dict(job.training)
    options = {"layers": args.layers, "lora_rank": args.lora_rank, "batch_utterances": args.batch}
    settings |= {key: value for key, value in options.items() if value is not None}
    return model, Recipe.model_validate(settings | {"epochs": 1, "layerdrop": 0})


def measure_model(scratch: Path, args: Namespace, step_count: int) -> list[Row]:
    name, recipe = read_model_and_recipe(args)
    clip_count, on_gpu = step_count * recipe.batch_utterances, DEVICE == "cuda"
    if args.corpus:
        clips = read_clips(args.corpus, test=False)[:clip_count]
    else:
        clips = write_noise_clips(scratch / "clips", clip_count, 1, 20)
    sizes = args.stock_batches or ([recipe.batch_utterances] if on_gpu else [1, 4])
    baselines = {f"batch {size}": BaselineConfig(size, sort_by_length=True, bf16=on_gpu) for size in sizes}
    if args.stock_compiled:
        baselines["compiled"] = BaselineConfig(sizes[-1], sort_by_length=True, bf16=on_gpu, compiled=True)
    task = (locate_model(name, scratch), clips, recipe)
    workloads = {"ours": partial(prepare_training, *task, scratch / "cache")}
    workloads |= {label: partial(prepare_baseline, *task, config) for label, config in baselines.items()}
    timings = run_interleaved(workloads, args.passes, (os.cpu_count() or 1) if on_gpu else args.threads)
    fedasr, audio_s = timings.pop("ours"), sum_audio_s(clips)
    label, best = min(timings.items(), key=lambda item: item[1].later_s)
    unit = "audio-s/s" if on_gpu else "audio-s/CPU-s"
    later_speeds = audio_s / fedasr.later_s, audio_s / best.later_s
    first_speeds = audio_s / fedasr.first_s, audio_s / min(timing.first_s for timing in timings.values())
    rows = [
        Row.from_speeds(f"later rounds, against the best stock ({label})", unit, *later_speeds, "2x"),
        Row.from_speeds("first round, against the best stock", unit, *first_speeds),
    ]
    return [*rows, Row.from_costs("peak memory", "GiB", fedasr.peak_gib, best.peak_gib)] if on_gpu else rows


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--corpus", type=Path, help="English speech")
    parser.add_argument("--steps", type=int, help="steps in a pass (default: 8 with a GPU, 1 without)")
    parser.add_argument("--passes", type=int, default=3, help="the first has a cold cache (default: 3)")
    parser.add_argument("--threads", type=int, default=1, help="without a GPU (default: 1)")
    parser.add_argument("--model", help=f"a directory, a hub id, or one of {', '.join(RANDOM_MODELS)}")
    parser.add_argument("--job", type=Path, help="take the model and `training` from this file")
    group = parser.add_argument_group("with --model or --job")
    options = [
        group.add_argument(
            "--layers",
            type=lambda text: int(text) if text.isdigit() else text,
            help="`all`, or the number of top layers to train",
        ),
        group.add_argument("--lora-rank", type=int),
        group.add_argument("--batch", type=int, help="utterances in a step"),
        group.add_argument(
            "--stock-batches", type=int, nargs="+", help="default: a step; without a GPU, 1 4"
        ),
        group.add_argument(
            "--stock-compiled", action="store_const", const=True, help="also try torch.compile"
        ),
    ]
    args = parser.parse_args()
    has_model = args.model or args.job
    if not has_model and any(getattr(args, option.dest) is not None for option in options):
        parser.error("expected --model or --job with these options")
    if args.passes < 2 or (DEVICE == "cpu" and not args.corpus and not has_model):
        parser.error("expected at least two passes and, without a GPU, --corpus, --model or --job")
    step_count = args.steps or (8 if DEVICE == "cuda" else 1)
    with tempfile.TemporaryDirectory() as scratch:
        if has_model:
            rows = measure_model(Path(scratch), args, step_count)
        elif DEVICE == "cuda":
            rows = measure_on_gpu(Path(scratch), step_count, args.passes)
        else:
            rows = measure_on_cpu(Path(scratch), args.corpus, step_count, args.passes, args.threads)
    print_results(rows, args.json)


if __name__ == "__main__":
    main()

"""A site's peak memory and cache size on the given corpora, and on ten times as much speech.

Each copy of a clip has its own gain, so no two share a cache entry. The model is tiny, so that memory which
grows with the corpus is visible. The cache limit is small, so both sizes exceed it.
"""

import logging
import tempfile
import time
from pathlib import Path

from inputs import TINY_SHAPE, read_clips, write_csv, write_random_model, write_wav
from process_metrics import call_in_new_process, read_peak_mib
from table import Row, create_parser, print_results

from fl_app.audio.segment_reader import read_audio
from fl_app.federation.host.config import SiteSettings
from fl_app.federation.protocol.job import Job
from fl_app.federation.site.randomness import TrainingRandomness

COPY_COUNT, CACHE_LIMIT_MB = 10, 20


def write_copies(corpora: list[Path], directory: Path) -> list[Path]:
    copies = [directory / f"copy-{number}" for number in range(COPY_COUNT)]
    for part in ("train", "test"):
        clips = [clip for corpus in corpora for clip in read_clips(corpus, test=part == "test")]
        rows = [(f"{index}.wav", clip.text) for index, clip in enumerate(clips)]
        for copy in copies:
            write_csv(copy / part / "metadata.csv", rows)
        for index, clip in enumerate(clips):
            samples = read_audio(clip.path, max_s=120)
            for number, copy in enumerate(copies):
                write_wav(copy / part / f"{index}.wav", samples * (1 - number / 20))
    return copies


def measure_round(model: Path, corpora: list[Path], state_directory: Path) -> list[Row]:
    """Cache the features, train for one epoch, and evaluate."""
    from fl_app.federation.site.training_session import TrainingSession

    job = Job.model_validate({"name": "large", "model": "tiny", "language": "en", "training": {"epochs": 1}})
    settings = SiteSettings.model_validate(
        {"models": [{"name": "tiny", "folder": model}], "corpora": corpora, "state_dir": state_directory}
        | {"cache_gb": CACHE_LIMIT_MB / 1000, "threads": 1}
    )
    start_s, randomness = time.process_time(), TrainingRandomness(job.seed, resamples=True)
    session = TrainingSession(job, settings, logging.Logger("unused", logging.ERROR))
    session.load_dataset(lambda _: None)
    session.train_round(session.weights.tensors, {}, 1, randomness, lambda _: None)
    session.evaluate(lambda _: None)
    dataset = session.dataset
    hours = sum(item.clip.duration_s for item in (*dataset.train, *dataset.validation, *dataset.test)) / 3600
    cache_bytes = sum(path.stat().st_size for path in settings.cache_root.rglob("*.safetensors"))
    return [
        Row(f"{hours:.1f} hours: peak memory", "MiB", read_peak_mib()),
        Row(f"{hours:.1f} hours: cache", "MB", cache_bytes / 1e6, target=f"{CACHE_LIMIT_MB} at most"),
        Row(f"{hours:.1f} hours: CPU time", "s", time.process_time() - start_s),
    ]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("corpora", type=Path, nargs="+", help="English speech")
    args, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        model, copies = write_random_model(scratch / "model", TINY_SHAPE), write_copies(args.corpora, scratch)
        for count in (1, COPY_COUNT):
            rows += call_in_new_process(measure_round, model, copies[:count], scratch / f"state-{count}")
    print_results(rows, args.json)


if __name__ == "__main__":
    main()

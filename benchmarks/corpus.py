"""Listing a million rows, checking audio against Lhotse, and cutting an hour against one decoding pass.

Each time is that of a whole command, including start-up. Lhotse is not a dependency: install it to run this.
"""

import hashlib
import os
import sys
import tempfile
import time
from pathlib import Path

import av
import numpy as np
from inputs import read_clips, write_csv
from process_metrics import FEDASR, measure_command
from table import Row, create_parser, print_results

from fl_app.audio.segment_reader import read_audio
from fl_app.common.process_pool import count_cores

CUE_S = 4
FORMATS = (("wav", "pcm_s16le", 16000), ("flac", "flac", 16000), ("mp3", "mp3", 32000))
LHOTSE_SCRIPT = """
import csv, sys
import lhotse

texts = {row["file_name"]: row["text"] for row in csv.DictReader(open(sys.argv[1]))}
directory, _, name = next(iter(texts)).rpartition("/")
pattern = "[0-9]*." + name.rpartition(".")[2]
recordings = lhotse.RecordingSet.from_dir(directory, pattern, num_jobs=int(sys.argv[2]))
supervisions = lhotse.SupervisionSet.from_segments(
    lhotse.SupervisionSegment(item.id, item.id, 0, item.duration, text=texts[item.sources[0].source])
    for item in recordings
)
lhotse.validate_recordings_and_supervisions(recordings, supervisions, read_data=True)
"""
# The script above reads the audio on one core. This one uses all of them.
LHOTSE_POOL_SCRIPT = """
import csv, sys
from multiprocessing import Pool
import lhotse

def check_row(row):
    recording = lhotse.Recording.from_file(row["file_name"])
    lhotse.validate(recording, read_data=True)
    segment = lhotse.SupervisionSegment(recording.id, recording.id, 0, recording.duration, text=row["text"])
    lhotse.validate(segment)
    return recording.duration

with Pool(int(sys.argv[2])) as pool:
    print(sum(pool.imap_unordered(check_row, csv.DictReader(open(sys.argv[1])), 32)))
"""
DECODE_SCRIPT = """
import sys
from fl_app.audio.decoding import decode_blocks
all(decode_blocks(sys.argv[1], None, use_timestamps=False))
"""


def measure_listing(directory: Path, row_count: int) -> list[Row]:
    (directory / "clips").mkdir(parents=True)
    columns = "client_id path sentence_id sentence up_votes down_votes age gender accents variant locale"
    with (
        (directory / "validated.tsv").open("w") as tsv,
        (directory / "clip_durations.tsv").open("w") as durations,
    ):
        print(*columns.split(), sep="\t", file=tsv)
        print("clip\tduration[ms]", file=durations)
        for index in range(row_count):
            clip, key = f"common_voice_en_{index:08}.mp3", hashlib.sha512(b"%d" % (index // 20)).hexdigest()
            text = f"It’s sentence {index}, and about as long as the others are."
            text += "" if index % 20 else ' "Quite so."'
            print(key, clip, key[:64], text, 2, 0, "thirties", "male", "Welsh", "", "en", sep="\t", file=tsv)
            print(clip, 3000 + index % 4000, sep="\t", file=durations)
    cost = measure_command(FEDASR, "corpus", "list", directory)
    name = f"list {row_count:,} rows of Common Voice"
    return [Row(name, "s", cost.wall_s, target="15"), Row(name, "MiB", cost.peak_mib, target="1024")]


def measure_parquet_listing(directory: Path, row_count: int) -> list[Row]:
    """The audio bytes are placeholders, since a listing with `--no-audio` does not decode them."""
    import datasets
    import pyarrow.parquet

    features = datasets.Features(audio=datasets.Audio(decode=False), text=datasets.Value("string"))
    shard_count = 10
    rows = [
        {"audio": {"bytes": index.to_bytes(64), "path": f"{index}.wav"}, "text": f"It is sentence {index}."}
        for index in range(row_count // shard_count)
    ]
    table = pyarrow.Table.from_pylist(rows, features.arrow_schema)
    directory.mkdir()
    for index in range(shard_count):
        path = directory / f"train-{index:05}-of-{shard_count:05}.parquet"
        pyarrow.parquet.write_table(table, path, row_group_size=100)
    cost = measure_command(FEDASR, "corpus", "list", directory, "--no-audio")
    name = f"list {row_count:,} rows of Parquet"
    return [Row(name, "s", cost.wall_s), Row(name, "MiB", cost.peak_mib)]


def encode_audio(path: Path, samples: np.ndarray, codec: str, rate_hz: int, repeats: int = 1) -> Path:
    with av.open(str(path), "w") as file:
        stream = file.add_stream(codec, rate_hz, layout="mono")
        for _ in range(repeats):
            frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
            frame.sample_rate = 16000
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def measure_checking(directory: Path, corpus: Path, clip_count: int) -> list[Row]:
    """Each file is a hard link to one of 100, because encoding thousands would dominate the run time."""
    directory.mkdir()
    clips, rows = read_clips(corpus, test=False)[:100], []
    baselines = (("Lhotse", LHOTSE_SCRIPT, "2x"), ("Lhotse in a pool", LHOTSE_POOL_SCRIPT, None))
    for suffix, codec, rate_hz in FORMATS:
        sources = [
            encode_audio(directory / f"source-{n}.{suffix}", read_audio(clip.path, max_s=60), codec, rate_hz)
            for n, clip in enumerate(clips)
        ]
        entries = []
        for index in range(clip_count):
            (path := directory / f"{index}.{suffix}").hardlink_to(sources[index % len(clips)])
            entries.append((path, clips[index % len(clips)].text))
        manifest = write_csv(directory / f"{suffix}.csv", entries)
        wall_s = measure_command(FEDASR, "corpus", "check", manifest).wall_s
        for name, script, target in baselines:
            baseline_s = measure_command(sys.executable, "-c", script, manifest, count_cores()).wall_s
            label = f"check {clip_count:,} {suffix} clips, {name}"
            rows.append(Row.from_costs(label, "s", wall_s, baseline_s, target))
    return rows


def measure_cutting(directory: Path, corpus: Path) -> list[Row]:
    directory.mkdir()
    speech = np.concatenate([read_audio(clip.path, max_s=60) for clip in read_clips(corpus, test=False)[:40]])
    recording = encode_audio(directory / "talk.mp3", np.resize(speech, 60 * 16000), "mp3", 44100, repeats=60)
    times = [time.strftime("%H:%M:%S,000", time.gmtime(offset_s)) for offset_s in range(0, 3601, CUE_S)]
    cues = [f"{n}\n{times[n - 1]} --> {times[n]}\nCue {n}\n\n" for n in range(1, len(times))]
    (directory / "talk.srt").write_text("".join(cues))
    cost = measure_command(FEDASR, "corpus", "cut", directory, "--out", f"{directory}-cut")
    decode_s = measure_command(sys.executable, "-c", DECODE_SCRIPT, recording).wall_s
    name = f"cut an hour of MP3 into {len(cues)} clips, beside one decode"
    return [Row.from_costs(name, "s", cost.wall_s, decode_s, "about 1x"), Row(name, "MiB", cost.peak_mib)]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("corpus", type=Path, help="real speech to make the clips from")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--clips", type=int, default=5000)
    names = ("list", "parquet", "check", "cut")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    args = parser.parse_args()
    benchmarks = {
        "list": lambda directory: measure_listing(directory, args.rows),
        "parquet": lambda directory: measure_parquet_listing(directory, args.rows),
        "check": lambda directory: measure_checking(directory, args.corpus.resolve(), args.clips),
        "cut": lambda directory: measure_cutting(directory, args.corpus.resolve()),
    }
    os.environ["TQDM_DISABLE"] = "1"
    with tempfile.TemporaryDirectory() as scratch:
        print_results([row for name in args.only for row in benchmarks[name](Path(scratch, name))], args.json)


if __name__ == "__main__":
    main()

"""The cost of every command, and of the Python API, on a small input and on one ten times as large.

The speech is a corpus of about 42 speakers, and a tenth of it. The text is synthetic. The federation,
`evaluate` and `route fit` use a tiny random model, so that fedasr's own code dominates the time.
"""

import json
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
import yaml
from inputs import BASE_MODEL, TINY_SHAPE, write_csv, write_random_model
from process_metrics import FEDASR, measure_command
from table import create_parser, print_progress

from fl_app.audio.segment_reader import read_audio
from fl_app.cli.main import GROUP_DESCRIPTIONS
from fl_app.corpus.load import Corpus
from fl_app.corpus.transcript_cleanup import extract_spoken_text
from fl_app.kit.startup_kit import Kit
from fl_app.provisioning.local_federation import LocalFederation

ADMIN, SITE = "run/kits/engineer@example.org", "run/kits/speech"
COMMANDS = {
    "corpus": """
        corpus check speech
        corpus list speech
        corpus cut speech --out cut
        corpus select speech --keywords list.txt --out selected
        corpus degrade speech --out degraded""",
    "text": """
        lm build text.txt --out text.arpa
        keywords text.txt --language en""",
    "kits": """
        provision project.yml --out federation
        enroll request new --kit new
        enroll approve project.yml new/request.csr --out federation
        enroll complete federation/archives/new.tar.gz --kit new
        enroll renew project.yml site-0 --out federation
        enroll expel site-1 --out federation
        job build job.yaml --out built""",
    "run": f"""
        demo --site speech --site speech --site speech --job job.yaml --model-folder a --out run
        report run
        verify run --ca {ADMIN}/startup/rootCA.pem
        site rescore {SITE} tiny
        site errors {SITE} tiny
        site export {SITE} tiny --out model""",
    "hosts": f"""
        server check run/kits/server
        site check {SITE}
        admin check {ADMIN}
        status tiny --kit {ADMIN}
        run job.yaml --kit {ADMIN} --out again
        site purge {SITE} tiny""",
    "listening": f"""
        transcribe speech --model {BASE_MODEL} --cache cache --out transcripts --format srt
        spot speech --model {BASE_MODEL} --cache cache --keywords list.txt --out hits
        python calls.py
        evaluate speech --model a --model b --out compared
        route fit speech --model a --model b --out router""",
    "voice": """
        voice evaluate speech --embedding none --out system
        voice compare known.flac questioned --system system --trim""",
}
API_SCRIPT = f"""
from fl_app.recognition import open_recogniser, transcribe
from fl_app.search import Spotter, make_keywords, read_keywords
transcripts = list(transcribe("speech", open_recogniser("{BASE_MODEL}"), cache="cache"))
keywords = [*read_keywords("list.txt"), *make_keywords(item.text for item in transcripts).counts]
list(Spotter(keywords).search(transcripts))
"""


def write_speech(directory: Path, corpus: Path, scale: int) -> None:
    """At `scale` 1, a tenth of the corpus: twelve similar speakers, with a third of the speech of each."""
    rows = list(Corpus(corpus))
    speakers = sorted({(row.gender, int(row.age) > 17, row.speaker) for row in rows})
    groups = [[row for row in rows if row.speaker == name] for *_, name in speakers]
    if scale == 1:
        groups = [group[: round(len(rows) / 120)] for group in groups[-12:]]
    rows = [row for group in groups for row in group]
    entries = [(Path(row.path).name, row.text, row.speaker, row.gender, row.age) for row in rows]
    write_csv(directory / "speech/metadata.csv", entries, "file_name text speaker gender age")
    for row in rows:
        shutil.copyfile(row.path, directory / "speech" / Path(row.path).name)
    (directory / "questioned").mkdir()
    names = ["known.flac", *(f"questioned/{number}.flac" for number in range(4 * scale))]
    for index, name in enumerate(names):
        waveforms = [read_audio(row.path, max_s=30) for row in groups[index % len(groups)][:5]]
        soundfile.write(directory / name, np.concatenate(waveforms), 16_000)


def write_inputs(directory: Path, corpus: Path, scale: int) -> None:
    write_speech(directory, corpus, scale)
    words = sorted({word for row in Corpus(corpus) for word in extract_spoken_text(row).lower().split()})
    lines = np.random.default_rng(0).zipf(1.2, (20_000 * scale, 10)) % len(words)
    members: list[dict] = [{"name": f"site-{number}", "type": "client"} for number in range(5 * scale)]
    members += [{"name": "localhost", "type": "server"}, {"name": "new", "type": "client", "enroll": True}]
    project = {"name": "a", "participants": [member | {"org": "a"} for member in members]}
    job = {"name": "tiny", "model": "tiny", "language": "en", "rounds": 2, "training": {"epochs": 1}}
    for name, text in {
        "text.txt": "\n".join(" ".join(words[index] for index in line) for line in lines),
        "list.txt": "\n".join([word for word in words if len(word) > 4][::10]),
        "project.yml": yaml.safe_dump(project),
        "job.yaml": yaml.safe_dump(job),
        "calls.py": API_SCRIPT,
    }.items():
        (directory / name).write_text(text)
    write_random_model(directory / "a", TINY_SHAPE)
    write_random_model(directory / "b", TINY_SHAPE | {"num_hidden_layers": 1})


def measure_lines(directory: Path, lines: str) -> Iterator[tuple[str, dict[str, float]]]:
    """Run each command line, and yield its name and cost."""
    for words in map(shlex.split, lines.strip().splitlines()):
        name = " ".join(words[: 2 if words[0] in GROUP_DESCRIPTIONS else 1])
        command = [sys.executable, *words[1:]] if words[0] == "python" else [str(FEDASR), *words]
        wall_s, cpu_s, peak_mib = measure_command(*command, cwd=directory)
        print_progress(f"{name}: {wall_s:.1f} {cpu_s:.1f} {peak_mib:.0f}")
        yield name, {"s": round(wall_s, 1), "cpu_s": round(cpu_s, 1), "mib": peak_mib // 1}


def measure_groups(corpus: Path, scale: int, groups: list[str]) -> dict[str, dict[str, float]]:
    costs: dict[str, dict[str, float]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        write_inputs(directory := Path(scratch), corpus, scale)
        for group in groups:
            costs |= measure_lines(directory, COMMANDS[group])
            if group == "run":
                with LocalFederation({"server": Kit.open(directory / "run/kits/server", "server")}) as server:
                    server.start()
                    costs |= measure_lines(directory, COMMANDS["hosts"])
    return costs


def main() -> None:
    parser, groups = create_parser(__doc__), [name for name in COMMANDS if name != "hosts"]
    parser.add_argument("corpus", type=Path, help="in English, with each speaker's gender and age")
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    args = parser.parse_args()
    small, large = (measure_groups(args.corpus.resolve(), scale, args.only) for scale in (1, 10))
    if args.json:
        print(json.dumps([{"name": name, "small": small[name], "large": large[name]} for name in small]))
        return
    print(f"{'':16}{'seconds':>16}{'CPU seconds':>16}{'peak MiB':>16}")
    for name in small:
        cells = (f"{small[name][key]:8.1f}{large[name][key]:8.1f}" for key in small[name])
        print(f"{name:16}{''.join(cells)}")


if __name__ == "__main__":
    main()

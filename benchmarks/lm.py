"""Each site's WER with its own language model, beam search against pyctcdecode, and building against lmplz.

pyctcdecode needs numpy before 2, so it runs in its own environment:
    python3 -m venv PEER && PEER/bin/pip install pyctcdecode ufal-kenlm
Times are CPU seconds.
"""

import hashlib
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np
from inputs import locate_base_model
from process_metrics import FEDASR, measure_command
from table import Row, create_parser, print_progress, print_results

from fl_app.audio.segment_reader import read_audio
from fl_app.corpus.load import Corpus
from fl_app.corpus.split import compute_stable_hash
from fl_app.corpus.transcript_cleanup import extract_spoken_text
from fl_app.corpus.utterance import Utterance
from fl_app.lm.arpa_writer import save_arpa
from fl_app.lm.beam_search import DEFAULT_ALPHA, DEFAULT_BETA, BeamSearch, BeamSettings
from fl_app.lm.kneser_ney import estimate_model
from fl_app.models.alphabet import Alphabet
from fl_app.models.checkpoint import read_checkpoint
from fl_app.scoring.error_counts import count_errors
from fl_app.text.normalise import normalise

FRAMES_PER_S = 50
PYCTCDECODE_SCRIPT = """
import json, sys, time
import numpy, pyctcdecode
labels, arpa, clips, settings = json.load(sys.stdin)
decoder = pyctcdecode.build_ctcdecoder(
    labels, arpa, alpha=settings["alpha"], beta=settings["beta"], unk_score_offset=settings["unknown_offset"]
)
posteriors = list(numpy.load(clips).values())
start_s = time.process_time()
hypotheses = [decoder.decode(clip, settings["width"]) for clip in posteriors]
print(json.dumps([hypotheses, time.process_time() - start_s]))
"""
LOAD_SCRIPT = """
import pathlib, sys
from fl_app.models.alphabet import Alphabet
from fl_app.lm.beam_search import BeamSearch
BeamSearch(Alphabet().add_characters("abcdefghijklmnopqrstuvwxyz"), pathlib.Path(sys.argv[1]))
"""


class PosteriorCache:
    """The log posteriors of wav2vec2-base-960h, cached on disk because they cost far more than a search."""

    def __init__(self, directory: Path, *, bf16: bool) -> None:
        from transformers import Wav2Vec2ForCTC

        model_path = locate_base_model()
        self.alphabet = read_checkpoint(model_path).alphabet
        self._model, self._directory, self._bf16 = Wav2Vec2ForCTC.from_pretrained(model_path), directory, bf16
        directory.mkdir(parents=True, exist_ok=True)

    def get_posteriors(self, row: Utterance) -> np.ndarray:
        import torch

        key = hashlib.sha256(repr((row.path, row.segment, self._bf16)).encode()).hexdigest()
        if not (path := self._directory / f"{key}.npy").exists():
            samples = torch.from_numpy(read_audio(row.path, row.segment, max_s=60))
            with torch.no_grad(), torch.autocast("cpu", enabled=self._bf16):
                output = self._model(torch.nn.functional.layer_norm(samples, samples.shape, eps=1e-7)[None])
            np.save(path, output.logits[0].float().log_softmax(-1).numpy())
        return np.load(path)


@dataclass(frozen=True)
class Site:
    name: str
    training_text: list[str]
    references: list[str]
    posteriors: list[np.ndarray]
    alphabet: Alphabet

    def write_lm(self, scratch: Path) -> Path:
        save_arpa(estimate_model(filter(None, self.training_text), 3).model, path := scratch / "site.arpa")
        return path

    def decode(self, lm_path: Path, settings: BeamSettings) -> tuple[list[str], float]:
        """Return the beam search's hypotheses and its CPU time."""
        search = BeamSearch(self.alphabet, lm_path, settings)
        start_s = time.process_time()
        hypotheses = [" ".join(word for word, _, _ in search(clip)) for clip in self.posteriors]
        return hypotheses, time.process_time() - start_s


def get_reference(row: Utterance) -> str:
    return normalise(extract_spoken_text(row), "en")


def split_held_out(rows: list[Utterance]) -> tuple[list[Utterance], list[Utterance]]:
    """Hold out a quarter of the speakers or, with fewer than four speakers, a quarter of the sentences."""
    get_key = (lambda row: row.speaker) if len({row.speaker for row in rows}) >= 4 else get_reference
    keys = sorted(set(map(get_key, rows)), key=compute_stable_hash)
    held = set(keys[: len(keys) // 4])
    return [row for row in rows if get_key(row) not in held], [row for row in rows if get_key(row) in held]


def load_site(corpus: Path, cache: PosteriorCache, minutes: float, *, held_out: bool) -> Site:
    parts = Corpus(corpus, "en").parts()
    train_rows, test_rows = split_held_out(parts.train) if held_out else (parts.train, parts.test)
    site = Site(corpus.name, list(map(get_reference, train_rows)), [], [], cache.alphabet)
    for row in sorted(test_rows, key=lambda row: compute_stable_hash(row.id)):
        if sum(map(len, site.posteriors)) < minutes * 60 * FRAMES_PER_S:
            site.references.append(get_reference(row))
            site.posteriors.append(cache.get_posteriors(row))
    return site


def compute_wer(references: list[str], hypotheses: list[str]) -> float:
    return 100 * (count_errors(references, [normalise(text, "en") for text in hypotheses]).wer or 0)


def measure_accuracy(sites: list[Site], settings: BeamSettings, scratch: Path) -> list[Row]:
    rows, correct_count, kept_count = [], 0, 0
    for site in sites:
        alphabet = site.alphabet
        greedy = [alphabet.decode(alphabet.collapse(clip.argmax(1).tolist())) for clip in site.posteriors]
        hypotheses, _ = site.decode(site.write_lm(scratch), settings)
        known = set(" ".join(site.training_text).split())
        unseen = [Counter(word for word in text.split() if word not in known) for text in site.references]
        for unseen_words, greedy_text, beam_text in zip(unseen, greedy, hypotheses, strict=True):
            correct_count += (correct_words := unseen_words & Counter(greedy_text.split())).total()
            kept_count += (correct_words & Counter(beam_text.split())).total()
        word_count, unseen_count = len(" ".join(site.references).split()), sum(map(Counter.total, unseen))
        wer, greedy_wer = (compute_wer(site.references, texts) for texts in (hypotheses, greedy))
        name = f"{site.name} ({word_count} words, {unseen_count / word_count:.0%} unseen), against greedy"
        rows.append(Row(name, "WER %", wer, greedy_wer, greedy_wer / wer if wer else None, "over 1x"))
    name = "unseen words that greedy has right, kept"
    return [*rows, Row(name, "words", kept_count, correct_count, kept_count / max(correct_count, 1))]


def measure_speed(sites: list[Site], settings: BeamSettings, python: Path, scratch: Path) -> list[Row]:
    alphabet = sites[0].alphabet
    special_labels = {alphabet.blank_id: "", alphabet.delimiter_id: " "}
    labels = [special_labels.get(index, token.lower()) for index, token in enumerate(alphabet.tokens)]
    fedasr_runs, peer_runs = [], []
    for site in sites:
        print_progress(f"Searching {site.name}")
        fedasr_runs.append(site.decode(lm_path := site.write_lm(scratch), settings))
        np.savez(clips_path := scratch / "clips.npz", *site.posteriors)
        task = json.dumps([labels, str(lm_path), str(clips_path), vars(settings)])
        result = subprocess.run(
            [python, "-c", PYCTCDECODE_SCRIPT], input=task, capture_output=True, text=True
        )
        if result.returncode:
            sys.exit(f"{python} cannot run pyctcdecode:\n{result.stderr}")
        peer_runs.append(json.loads(result.stdout))
    audio_s = sum(len(clip) for site in sites for clip in site.posteriors) / FRAMES_PER_S
    references, both = [text for site in sites for text in site.references], (fedasr_runs, peer_runs)
    speed, peer_speed = (audio_s / sum(cpu_s for _, cpu_s in runs) for runs in both)
    wer, peer_wer = (compute_wer(references, [text for texts, _ in runs for text in texts]) for runs in both)
    return [
        Row.from_speeds("beam search, against pyctcdecode", "audio-s/CPU-s", speed, peer_speed, "5x"),
        Row.from_costs("all sites, against pyctcdecode", "WER %", wer, peer_wer, "1x"),
    ]


def write_synthetic_text(path: Path, word_count: int) -> None:
    """Write Zipf-distributed words. Half determine their successor, so that n-grams recur as in prose."""
    rng, digits_to_letters = np.random.default_rng(0), str.maketrans("0123456789", "etaoinshrd")
    with path.open("w") as file:
        for offset in range(0, word_count, 100_000):
            ranks = rng.zipf(1.2, min(100_000, word_count - offset)) % 1_000_003
            indices = np.flatnonzero(rng.random(len(ranks) - 1) < 0.5)
            ranks[indices + 1] = ranks[indices] * 3 // 2
            lines = (" ".join(map(str, line)) for line in batched(ranks.tolist(), 20))
            file.write("\n".join(lines).translate(digits_to_letters) + "\n")


def measure_building(word_count: int, lmplz: Path | None, scratch: Path) -> list[Row]:
    text_path, lm_path = scratch / "text.txt", scratch / "large.arpa"
    write_synthetic_text(text_path, word_count)
    print_progress(f"Building from {word_count:,} words")
    costs = measure_command(FEDASR, "lm", "build", text_path, "--out", lm_path)[1:]
    name, units = f"build from {word_count:,} words", ("CPU-s", "peak MiB")
    if lmplz:
        options = ["-o", 3, "-S", "1G", "-T", scratch, "--discount_fallback", "--arpa", scratch / "peer.arpa"]
        peer_costs = measure_command(lmplz, *options, "--text", text_path)[1:]
        rows = list(map(partial(Row.from_costs, f"{name}, against lmplz"), units, costs, peer_costs))
    else:
        rows = [Row(name, *row) for row in zip(units, costs, strict=True)]
    costs = measure_command(sys.executable, "-c", LOAD_SCRIPT, lm_path)[1:]
    name = f"load its {lm_path.stat().st_size / 1e6:.0f} MB"
    return rows + [Row(name, *row) for row in zip(units, costs, strict=True)]


def main() -> None:
    parser = create_parser(__doc__)
    add = parser.add_argument
    add("corpora", metavar="CORPUS", type=Path, nargs="*", help="English speech, one corpus for each site")
    add("--minutes", type=float, default=8, help="of test speech from each corpus (default: 8)")
    add("--held-out", action="store_true", help="score on held-out training speech, to choose settings")
    add("--unknown-offset", type=float, default=BeamSettings().unknown_offset)
    add("--bf16", action="store_true", help="faster posteriors, on a CPU that supports it")
    add("--cache", type=Path, metavar="DIR", help="directory that caches the posteriors")
    add("--peer-python", type=Path, metavar="FILE", help="PEER/bin/python")
    add("--build-words", type=int, default=0, metavar="N", help="time building from N words, and loading")
    add("--lmplz", type=Path, metavar="FILE", help="KenLM's program")
    args = parser.parse_args()
    if not args.corpora and not args.build_words:
        parser.error("expected a CORPUS, or --build-words")
    settings = BeamSettings(alpha=DEFAULT_ALPHA, beta=DEFAULT_BETA, unknown_offset=args.unknown_offset)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        rows = measure_building(args.build_words, args.lmplz, scratch) if args.build_words else []
        if args.corpora:
            cache = PosteriorCache(args.cache or scratch, bf16=args.bf16)
            sites = [load_site(path, cache, args.minutes, held_out=args.held_out) for path in args.corpora]
            rows += measure_accuracy(sites, settings, scratch)
            if args.peer_python:
                rows += measure_speed(sites, settings, args.peer_python, scratch)
    print_results(rows, args.json)


if __name__ == "__main__":
    main()

"""Wall time of `fedasr --help`, and of `fedasr score` with a 10,000-draw bootstrap."""

import tempfile
from pathlib import Path
from statistics import median

import numpy as np
from process_metrics import FEDASR, measure_command
from table import Row, create_parser, print_results


def measure_median_s(*arguments: object, repeats: int) -> float:
    return median(measure_command(FEDASR, *arguments).wall_s for _ in range(repeats))


def write_transcripts(directory: Path, utterance_count: int) -> tuple[Path, Path]:
    """Write utterances of 1 to 40 words, with 10% of the words substituted and 5% deleted."""
    rng = np.random.default_rng(0)
    vocabulary = np.array(["".join(rng.choice(list("abcdefghijklmnop"), 6)) for _ in range(20_000)])
    paths = directory / "ref.txt", directory / "hyp.txt"
    with paths[0].open("w") as references, paths[1].open("w") as hypotheses:
        for index, length in enumerate(rng.integers(1, 41, utterance_count)):
            (words, substitutes), draws = rng.choice(vocabulary, (2, length)), rng.random(length)
            print(f"u{index}", *words, file=references)
            print(f"u{index}", *np.where(draws < 0.1, substitutes, words)[draws < 0.95], file=hypotheses)
    return paths


def main() -> None:
    args = create_parser(__doc__).parse_args()
    rows = [Row("fedasr --help", "s", measure_median_s("--help", repeats=9), target="0.3")]
    with tempfile.TemporaryDirectory() as scratch:
        for utterance_count, target in ((1000, None), (100_000, "10")):
            paths = write_transcripts(Path(scratch), utterance_count)
            wall_s = measure_median_s("score", *paths, "--bootstrap", 10_000, repeats=3)
            rows.append(Row(f"fedasr score, {utterance_count:,} utterances", "s", wall_s, target=target))
    print_results(rows, args.json)


if __name__ == "__main__":
    main()

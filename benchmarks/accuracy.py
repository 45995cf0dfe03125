"""WER of a job's models at each site, for one or many settings.

By default the scores come from validation speakers, on whom no trial trains. --test scores the whole test
parts instead: use it only when the settings are final.

  accuracy.py jobs/cpu.yaml CORPUS... --models federated --set training.learning_rate=1e-4,2e-4
"""

import itertools
import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from experiment import Experiment, override_settings
from table import create_parser, print_progress

from fl_app.common.yaml_config import load_settings
from fl_app.federation.protocol.job import Job

MODELS = ("initial", "federated", "personalised", "site", "pooled")


def expand_grid(assignments: list[str]) -> list[dict[str, object]]:
    """Return every combination of the values in assignments of the form `key=value,value`."""
    choices = {key: values.split(",") for key, _, values in (text.partition("=") for text in assignments)}
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]


def measure_model(experiment: Experiment, job: Job, model: str, seeds: list[int]) -> dict[str, np.ndarray]:
    """Return a (seed, site) array of WERs for each row of the table."""
    runs = [experiment.get_wers(override_settings(job, {"seed": seed}), model) for seed in seeds]
    rows = {name: np.array([run[name] for run in runs]) for name in runs[0]}
    if model != "site":
        return rows
    diagonal = np.stack([wers[:, index] for index, wers in enumerate(rows.values())], axis=1)
    return {"site-only at home": diagonal} | {f"{name} only": wers for name, wers in rows.items()}


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("job", type=Path)
    parser.add_argument("corpora", type=Path, nargs="+", help="one for each site")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUES", help="overrides of the job")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--test", action="store_true")
    parser.add_argument("--keep", type=Path, help="directory for features and results, to resume a search")
    args = parser.parse_args()
    job, results = load_settings(args.job, Job), []
    with tempfile.TemporaryDirectory() as scratch:
        directory = (args.keep or Path(scratch)).resolve()
        experiment = Experiment([path.resolve() for path in args.corpora], directory, directory / "cache")
        experiment = experiment if args.test else experiment.split_for_validation(job)
        job = override_settings(job, {"data.max_test_minutes": None, "data.validation_share": 0})
        write = print_progress if args.json else partial(print, flush=True)
        write(f"{'':24}{''.join(f'{path.name[:9]:>10}' for path in args.corpora)}      mean  by seed")
        for changes, model in itertools.product(expand_grid(args.set), args.models):
            trial, label = override_settings(job, changes), " ".join(f"{k}={v}" for k, v in changes.items())
            for name, wers in measure_model(experiment, trial, model, args.seeds).items():
                means = "".join(f"{wer:10.2f}" for wer in (*wers.mean(0), wers.mean()))
                write(f"{name:24}{means}  {' '.join(f'{wer:.2f}' for wer in wers.mean(1))}  {label}")
                results.append({"model": name, "changes": changes, "seeds": args.seeds, "wer": wers.tolist()})
    if args.json:
        print(json.dumps(results))


if __name__ == "__main__":
    main()

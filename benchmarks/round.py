"""The cost of a round apart from training, against NVFlare's FedAvg: real processes, mutual TLS, masks on.

Both federations run throughout, and their jobs alternate. The FedAvg sites do no training. fedasr's sites
train on one short clip, whose CPU time is subtracted; all else counts, including the optimizer checkpoint.
"""

import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
from fedasr_federation import FedasrFederation
from fedavg_federation import FedAvgFederation
from inputs import TINY_SHAPE, write_random_model
from process_metrics import count_socket_bytes, sum_cpu_s, track_peak_memory, wait_until_idle
from table import Row, create_parser, print_progress, print_results

from fl_app.federation.protocol.job import Job
from fl_app.models.checkpoint import read_checkpoint
from fl_app.models.initialization import list_trainable_names
from fl_app.training.recipe import Recipe

EMPTY_ROUND_COUNT = 12
RECIPE = Recipe(epochs=1, layerdrop=0, learning_rate=1e-6)


class RoundCost(NamedTuple):
    start_s: float
    round_s: float
    round_cpu_s: float
    exchange_cpu_s: float  # Without the sites' optimizer checkpoints, which FedAvg does not write.
    round_gb: float
    server_mib: float


def measure_job(federation: FedasrFederation | FedAvgFederation, run_job: Callable[..., object]) -> RoundCost:
    samples = []

    def record_sample(_: int) -> None:
        training_s = optimizer_s = 0.0
        if isinstance(federation, FedasrFederation):
            training_s, optimizer_s = federation.read_cpu_s("training"), federation.read_cpu_s("optimizer")
        cpu_s = sum_cpu_s(federation.list_all_processes()) - training_s
        now_s, traffic_gb = time.monotonic(), count_socket_bytes(federation.port) / 1e9
        samples.append((now_s, cpu_s, cpu_s - optimizer_s, traffic_gb))

    wait_until_idle(federation.list_all_processes)
    with track_peak_memory(partial(federation.list_all_processes, server_only=True)) as peaks_mib:
        run_job(record_sample)
    start, _warm_up, *rounds = np.diff(samples, axis=0).tolist()
    return RoundCost._make([start[0], *np.median(rounds, axis=0).tolist(), sum(peaks_mib.values())])


def measure_all(
    scratch: Path, site_count: int, measured_rounds: int, repeats: int, use_peer: bool
) -> dict[tuple[str, str], RoundCost]:
    """Return the median cost by model size and set-up, which is "ours" or a FedAvg tuning."""
    models = {"94M": write_random_model(scratch / "base", {})}
    models["empty"] = write_random_model(scratch / "tiny", TINY_SHAPE)
    costs = defaultdict(list)
    with ExitStack() as stack:
        fedasr = FedasrFederation(scratch / "fedasr", site_count, models, serialized=site_count > 5)
        stack.enter_context(fedasr)
        fedavg = stack.enter_context(FedAvgFederation(scratch / "fedavg", site_count)) if use_peer else None
        for repeat in range(repeats):
            for size, model_path in models.items():
                rounds = EMPTY_ROUND_COUNT if size == "empty" else measured_rounds + 2
                job = Job(name=f"{size}-{repeat}", model=size, language="en", rounds=rounds, training=RECIPE)
                runs: dict[str, tuple] = {"ours": (fedasr, partial(fedasr.run_job, job))}
                checkpoint = read_checkpoint(model_path)
                all_shapes = {name: tensor.shape for name, tensor in checkpoint.tensors.items()}
                # fedasr never sends the frozen feature encoder, and a tuned FedAvg job would not either.
                sent_shapes = {name: all_shapes[name] for name in list_trainable_names(checkpoint, "all")}
                for tuning in ("default", "best", "lean"):
                    if fedavg and (size, tuning) != ("empty", "lean"):
                        shapes = all_shapes if tuning == "default" else sent_shapes
                        runs[tuning] = (fedavg, partial(fedavg.run_job, shapes, rounds, tuning))
                for name, run in runs.items():
                    wait_until_idle(fedasr.list_all_processes)
                    costs[size, name].append(measure_job(*run))
                    print_progress(f"{size}, {name}: {costs[size, name][-1]}")
    return {key: RoundCost(*map(median, zip(*items, strict=True))) for key, items in costs.items()}


def build_rows(costs: dict[tuple[str, str], RoundCost]) -> list[Row]:
    def build_row(label: str, unit: str, size: str, field: str, peer: str, target: str | None = None) -> Row:
        values = {name: getattr(cost, field) for (model, name), cost in costs.items() if model == size}
        value = values.pop("ours")
        if not values:
            return Row(label, unit, value)
        baseline = values["default"] if peer == "default" else min(values.values())
        return Row.from_costs(f"{label}, against its {peer}", unit, value, baseline, target)

    rows = [
        build_row("bytes a round, both ways", "GB", "94M", "round_gb", "default", "4x"),
        build_row("bytes a round, both ways", "GB", "94M", "round_gb", "best", "2x"),
        build_row("CPU a round", "s", "94M", "round_cpu_s", "default"),
        build_row("CPU a round", "s", "94M", "round_cpu_s", "best", "2x"),
        build_row("CPU a round, less optimizer checkpoints", "s", "94M", "exchange_cpu_s", "best"),
        build_row("server's peak memory", "MiB", "94M", "server_mib", "default"),
        build_row("server's peak memory", "MiB", "94M", "server_mib", "best", "1,100"),
        build_row("an empty round", "s", "empty", "round_s", "default"),
        build_row("an empty round", "s", "empty", "round_s", "best", "1"),
        build_row("an empty job's start", "s", "empty", "start_s", "best", "15"),
        build_row("a 94M job's start", "s", "94M", "start_s", "best", "15"),
    ]
    return list(dict.fromkeys(rows))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--sites", type=int, default=5, help="above 5, one trains at a time to save memory")
    parser.add_argument("--rounds", type=int, default=3, help="measured in each job, after a warm-up round")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--no-peers", action="store_true", help="do not run FedAvg")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        costs = measure_all(Path(scratch), args.sites, args.rounds, args.repeats, not args.no_peers)
    print_results(build_rows(costs), args.json)


if __name__ == "__main__":
    main()

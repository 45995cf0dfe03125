"""What a default site still exposes, on subsets of real corpora with a tiny random model.

Each metric is measured under several site secrets, and its median and highest value are shown.
"""

import itertools
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score
from table import Row, create_parser, print_progress, print_results

from fl_app.federation.aggregation.flat_weights import FlatWeights
from fl_app.federation.protocol.requests import PrepareRequest
from fl_app.federation.server.outliers import compute_excess_ratio
from fl_app.training.inference import compute_pack_losses
from tests.federation import attacks
from tests.federation.harness import Federation
from tests.tiny import write_headless_model

ONE_STEP = {"layers": 1, "epochs": 1, "batch_utterances": 1000}
Federate = Callable[..., Federation]


def measure_differencing(federate: Federate) -> Iterator[tuple[str, float]]:
    for rounds in (1, 10):
        federation = federate(*attacks.SIMILAR_SITES)
        cosine = attacks.solve_by_weighting(federation, training=ONE_STEP, rounds=rounds)
        yield f"cosine by weighting, unapproved, {rounds} rounds", cosine
    for name, (recover, small_sites) in attacks.DIFFERENCING.items():
        for size, sites in (("small", small_sites), ("large", attacks.LARGE_SITES[name])):
            federation = federate(*sites, allow_changed_sums=True)
            yield f"cosine by {name}, approved, {size} sites", recover(federation, training=ONE_STEP)


def measure_one_job(federate: Federate) -> Iterator[tuple[str, float]]:
    federation = federate("an4", "common-voice", "speechocean762")
    job = attacks.make_job(
        training={"layers": 1, "epochs": 2, "learning_rate": 0.003}, data={"validation_share": 0}
    )
    run = attacks.observe_run(federation, job)
    remainder = run.flat_update - sum(run.aggregation_weights[name] * run.true_updates[name] for name in "bc")
    yield "cosine for the two other sites", attacks.compute_cosine(remainder, run.true_updates["a"])

    statement = federation.list_traffic("train")[0][2].signed.statement
    weights = FlatWeights(federation.nodes["a"].session.initial_model.load_weights().tensors)
    scaled = statement.model_copy(
        update={"largest_changes": [1000 * value for value in statement.largest_changes]}
    )
    yield "largest scale of an update that passes", 1000 / compute_excess_ratio(scaled, job, 1, weights)


def measure_membership(federate: Federate) -> Iterator[tuple[str, float]]:
    """Score how well the fall in an utterance's loss tells whether a site trained on it."""
    federation = federate("an4", "common-voice", "speechocean762")
    recipe = {"layers": 1, "epochs": 5, "learning_rate": 0.003}
    job = attacks.make_job(rounds=5, training=recipe, data={"validation_share": 0})
    federation.run(job)
    node = federate("large an4").create_node("a", job)
    node.handle_request(PrepareRequest())
    session, losses = node.session, []
    for weights in (session.weights, federation.get_store("server", job).load_model_weights("federated")):
        session.model.set_weights(weights.tensors)
        sums = (
            next(iter(compute_pack_losses(session.model, session.cache, [example], 40)))
            for example in session.dataset.train
        )
        losses.append(np.array([loss / label_count for loss, label_count, _ in sums]))
    members = {example.clip.audio_hash for example in federation.nodes["a"].session.dataset.train}
    is_member = [example.clip.audio_hash in members for example in session.dataset.train]
    yield "membership AUC", roc_auc_score(is_member, 1 - losses[1] / losses[0])


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--secrets", type=int, default=4)
    args, measurements = parser.parse_args(), defaultdict(list)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory, numbers = Path(temporary_directory), itertools.count()
        model = write_headless_model(directory / "model")
        corpora = {name: attacks.link_subset(directory, *subset) for name, subset in attacks.SUBSETS.items()}
        for secret in range(args.secrets):

            def federate(*names: str, salt: str = f"secret {secret}", **policy: bool) -> Federation:
                sites, state = [corpora[name] for name in names], directory / str(next(numbers))
                federation = Federation(
                    state, model, sites, default_policy=True, cache_dir=directory / "cache", **policy
                )
                federation.secret_salt = salt
                return federation

            for measure in (measure_one_job, measure_membership, measure_differencing):
                for name, value in measure(federate):
                    print_progress(f"{name}: {value:.3f}")
                    measurements[name].append(float(value))
    statistics = {"median": np.median, "highest": np.max}
    rows = [
        Row(f"{name}: {label}", "", float(statistic(values)))
        for name, values in measurements.items()
        for label, statistic in statistics.items()
    ]
    print_results(rows, args.json)


if __name__ == "__main__":
    main()

"""The coordinator's peak memory by number of sites and rounds, with the 94M parameters of wav2vec2-base.

The real coordinator runs without NVFlare, in its own process. The sites are simulated in that process: they
sign and send messages of the real size, and omit the pairwise masks, which cancel in the sum.
"""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from inputs import write_random_model
from process_metrics import call_in_new_process, read_peak_mib
from table import Row, create_parser, print_results

from fl_app.federation.aggregation.masking import apply_masks
from fl_app.federation.aggregation.quantization import get_ring_dtype
from fl_app.federation.host.config import ServerSettings
from fl_app.federation.protocol import replies, requests
from fl_app.federation.protocol.job import Job
from fl_app.federation.protocol.signatures import sign_message
from fl_app.federation.server.coordinator import Coordinator
from fl_app.federation.server.transport import WaitOptions
from tests.federation.harness import get_private_key, make_membership

SPLIT = replies.SplitStatistics(utterances=100, seconds=1000)
SEED = bytes(32)
SIGNATURE = SEED.hex() * 8
DATASET = replies.DatasetSummary(train=SPLIT, validation=SPLIT, test=SPLIT, fingerprint=SEED.hex())


class SimulatedSites:
    """A `Transport` that answers every request itself."""

    def __init__(self, job: Job, settings: ServerSettings, site_count: int) -> None:
        self._job, self._roles = job, {f"site-{index}": "site" for index in range(site_count)}
        self.coordinator = Coordinator(job, settings, make_membership(self._roles), self)

    def get_connected_nodes(self) -> set[str]:
        return set(self._roles)

    def has_membership_changed(self) -> bool:
        return False

    def wait_for_approval(self, names: list[str]) -> None:
        raise RuntimeError(f"Simulated sites need no approval, but the coordinator waits for {names}.")

    def send_requests(
        self, batch: Mapping[str, requests.Request], _: WaitOptions
    ) -> dict[str, replies.Reply]:
        return {name: self._handle_request(name, request) for name, request in batch.items()}

    def _handle_request(self, name: str, request: requests.Request) -> replies.Reply:
        report, weights = self.coordinator.report, self.coordinator._weights
        match request:
            case requests.PrepareRequest():
                return replies.PrepareReply(
                    version=report.fedasr_version,
                    normaliser_version=report.normaliser_version,
                    start_hash=report.start_hash,
                    final_delimiter=True,
                    speech=DATASET,
                    round_estimate_s=1,
                )
            case requests.ScoreRequest():
                counts: dict = dict.fromkeys(replies.EvaluationCounts.model_fields, 1)
                counts["weights_hash"] = weights.hash
                return replies.ScoreReply(**counts, signature=SIGNATURE)
            case requests.TrainRequest():
                statement = replies.UpdateStatement(
                    job_hash=self._job.hash,
                    round=request.round,
                    weights_hash=request.weights_hash,
                    round_key=os.urandom(32).hex(),
                    seconds=SPLIT.seconds,
                    utterances=SPLIT.utterances,
                    largest_changes=(1e-6,) * len(weights.tensors),
                    norm=1e-3,
                )
                signature = sign_message(get_private_key(name), statement)
                return replies.TrainReply(
                    signed=replies.SignedStatement(statement=statement, signature=signature),
                    effort=replies.TrainingStatistics(steps=1, skipped_steps=0, loss=1),
                    duration_s=1,
                    optimizer_round=request.optimizer_round,
                )
            case requests.UploadRequest():
                dtype = get_ring_dtype(len(request.roster))
                chunk = weights.get_chunk(dtype, request.piece)
                values = np.ones(chunk.stop - chunk.start, dtype)
                apply_masks(values, chunk, [(SEED, np.add)])
                return replies.UploadReply(payload=values.tobytes())
            case requests.UnmaskRequest():
                return replies.UnmaskReply(seed=SEED.hex())
            case requests.CompareRequest():
                comparison = replies.ModelComparison(differences=(), cells=())
                return replies.SignedComparison(findings=comparison, signature=SIGNATURE)
            case requests.CountersignRequest():
                return replies.CountersignReply(signature=SIGNATURE)
        return replies.DoneReply()


def measure_peak_mib(model: Path, site_count: int, round_count: int) -> float:
    with tempfile.TemporaryDirectory() as state_directory:
        settings = {"models": [{"name": "base", "folder": model}], "state_dir": state_directory}
        job = Job(name="memory", model="base", language="en", rounds=round_count)
        report = SimulatedSites(job, ServerSettings.model_validate(settings), site_count).coordinator.run()
    if (sizes := [len(record.roster) for record in report.committed_rounds]) != [site_count] * round_count:
        raise RuntimeError(f"Expected {round_count} rounds of {site_count} sites, found cohorts of {sizes}.")
    return read_peak_mib()


def main() -> None:
    args, rows = create_parser(__doc__).parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        model = call_in_new_process(write_random_model, Path(scratch), {})
        for site_count, round_count in ((5, 2), (10, 2), (11, 2), (50, 2), (5, 50)):
            peak_mib = call_in_new_process(measure_peak_mib, model, site_count, round_count)
            rows.append(Row(f"{site_count} sites, {round_count} rounds", "MiB", peak_mib))
    print_results(rows, args.json)


if __name__ == "__main__":
    main()

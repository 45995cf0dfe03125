"""A site's update for one round, and the checks that precede its upload."""

import math
import secrets

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fl_app.federation.aggregation.cohort import MIN_WEIGHT_FACTOR, Cohort
from fl_app.federation.aggregation.flat_weights import FlatWeights
from fl_app.federation.aggregation.masking import MaskStream, apply_masks, derive_mask_streams
from fl_app.federation.aggregation.quantization import compute_coarse_bound
from fl_app.federation.host.config import SiteSettings
from fl_app.federation.protocol.cohort import find_statement_error, get_round_identity
from fl_app.federation.protocol.error_codes import ErrorCode, RequestRejected
from fl_app.federation.protocol.job import MIN_MASKED_COHORT, Job
from fl_app.federation.protocol.membership import NodeIdentity
from fl_app.federation.protocol.replies import (
    SignedStatement,
    SplitStatistics,
    UpdateStatement,
    round_coarsely,
)
from fl_app.federation.protocol.requests import TrainRequest, UnmaskRequest, UploadRequest
from fl_app.federation.protocol.signatures import sign_message
from fl_app.federation.site.journal import Journal


class ModelUpdate:
    """Signs a statement about `delta`, the trained minus the initial weights, and encodes it for upload."""

    def __init__(
        self,
        job: Job,
        identity: NodeIdentity,
        journal: Journal,
        request: TrainRequest,
        train_statistics: SplitStatistics,
        delta: FlatWeights,
        seed: int,
        *,
        repeatable: bool,
    ) -> None:
        max_abs_values, norm = _measure_update(delta)
        if math.inf in max_abs_values:
            raise RequestRejected(ErrorCode.NON_FINITE, "The trained weights are not finite.")
        self._job, self._identity, self._journal = job, identity, journal
        self.delta, self._train_request, self._repeatable = delta, request, repeatable
        self._rounding_seed = [seed, request.position, *identity.name.encode()]
        self._round_key = X25519PrivateKey.generate()
        self._mask_seeds: dict[str, bytes] = {}  # By cohort hash, as are the streams.
        self._mask_streams: dict[str, list[MaskStream]] = {}
        statement = UpdateStatement(
            job_hash=job.hash,
            round=request.round,
            weights_hash=request.weights_hash,
            round_key=self._round_key.public_key().public_bytes_raw().hex(),
            seconds=max(train_statistics.seconds, 1),
            utterances=train_statistics.utterances,
            largest_changes=max_abs_values,
            norm=round_coarsely(norm),
        )
        signature = sign_message(identity.key, statement)
        self.signed_statement = SignedStatement(statement=statement, signature=signature)

    def verify_cohort(self, request: UploadRequest, settings: SiteSettings) -> Cohort:
        """Return the cohort in `request`, or raise `RequestRejected` if it would not hide this update."""
        cohort = self._build_cohort(request, settings.min_roster)
        if not (cohort.can_hide(self._identity.name) or settings.allow_dominant_update):
            raise RequestRejected(
                ErrorCode.DOMINANT_UPDATE,
                f"The norm of this site's weighted update is over {1 / MIN_WEIGHT_FACTOR:g} times that of "
                "the others together, so the sum would reveal it. `allow_dominant_update: true` sends it.",
            )
        return cohort

    def encode_chunk(self, cohort: Cohort, chunk_index: int) -> bytes:
        """Return a chunk of the update, weighted, quantized and masked for a verified `cohort`."""
        name, quantizer = self._identity.name, cohort.quantizer
        chunk = self.delta.get_chunk(quantizer.dtype, chunk_index)
        values = quantizer.encode_chunk(
            self.delta, chunk, cohort.aggregation_weights[name], self._rounding_seed
        )
        if self._job.is_masked:
            if cohort.hash not in self._mask_seeds:
                seed = self._mask_seeds[cohort.hash] = secrets.token_bytes(32)
                self._mask_streams[cohort.hash] = derive_mask_streams(name, self._round_key, seed, cohort)
            apply_masks(values, chunk, self._mask_streams[cohort.hash])
        return values.tobytes()

    def record_unmasking(self, request: UnmaskRequest) -> None:
        """Write the cohort hash and its self-mask seed to the journal, the only source of a sent seed."""
        seed = self._mask_seeds.get(request.roster_hash)
        if request.round != self._train_request.round or seed is None:
            raise RequestRejected(ErrorCode.BAD_REQUEST, "Nothing was uploaded for that round and cohort.")
        self._journal.record_unmasking(request, self._train_request, seed, repeatable=self._repeatable)

    def _build_cohort(self, request: UploadRequest, min_site_count: int) -> Cohort:
        statements, membership = request.roster, request.roll.roll
        if not request.roll.is_signed_by_root(self._identity.root):
            raise RequestRejected(ErrorCode.BAD_ROSTER, "The membership list is not signed by the root CA.")
        self._journal.accept_membership_serial(membership.serial, self._identity.membership_serial)
        if len(statements) < (min_count := max(min_site_count, MIN_MASKED_COHORT * self._job.is_masked)):
            raise RequestRejected(
                ErrorCode.MIN_ROSTER, f"Expected a cohort of {min_count} sites, found {len(statements)}."
            )
        if statements.get(self._identity.name) != self.signed_statement:
            raise RequestRejected(ErrorCode.BAD_ROSTER, "The cohort lacks this site's signed statement.")
        round_identity = get_round_identity(self.signed_statement.statement)
        for name, signed in statements.items():
            if error := find_statement_error(name, signed, membership, round_identity):
                raise RequestRejected(ErrorCode.BAD_ROSTER, f"{name!r}: {error}.")
        if len({signed.statement.round_key for signed in statements.values()}) < len(statements):
            raise RequestRejected(ErrorCode.BAD_ROSTER, "Two sites in the cohort have the same round key.")
        return Cohort(self._job, statements)


def _measure_update(delta: FlatWeights) -> tuple[tuple[float, ...], float]:
    """Return each tensor's coarse bound and the L2 norm of all, in one pass over memory."""
    bounds, square_sums = [0.0] * len(delta.tensors), []
    with np.errstate(over="ignore", invalid="ignore"):
        for index, block, _ in delta.iter_blocks(slice(0, delta.size)):
            bounds[index] = max(bounds[index], compute_coarse_bound(block))
            square_sums.append(float(block @ block))
    return tuple(bounds), min(math.sqrt(math.fsum(square_sums)), 1e30)

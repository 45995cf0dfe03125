"""Receives weights in chunks, including the model of an earlier run in which this node had no part."""

from collections.abc import Callable

import numpy as np

from fl_app.federation.aggregation.flat_weights import FP32, FlatWeights, parse_chunk
from fl_app.federation.host.config import HostSettings
from fl_app.federation.host.initial_model import InitialModel
from fl_app.federation.host.run_store import RunStore
from fl_app.federation.protocol.error_codes import ErrorCode, RequestRejected
from fl_app.federation.protocol.requests import ApplyRequest, ImportModelRequest, LoadRequest


def check_weights_hash(weights: FlatWeights, expected_hash: str) -> None:
    """Raise `RequestRejected` unless `weights` has `expected_hash`."""
    if weights.hash != expected_hash:
        raise RequestRejected(
            ErrorCode.WEIGHTS_DIFFER, f"Expected the weights hash {expected_hash}, found {weights.hash}."
        )


def receive_chunk(
    request: LoadRequest | ApplyRequest | ImportModelRequest,
    weights: FlatWeights,
    dtype: np.dtype,
    update_weights: Callable[[slice, np.ndarray], None],
) -> bool:
    """Pass the payload to `update_weights`. After the last chunk, check the hash and return True."""
    chunk = weights.get_chunk(dtype, request.piece)
    if (values := parse_chunk(request.payload, chunk, dtype)) is None:
        raise RequestRejected(
            ErrorCode.BAD_REQUEST, f"Chunk {request.piece} cannot have {len(request.payload)} bytes."
        )
    update_weights(chunk, values)
    if is_last := chunk.stop == weights.size:
        check_weights_hash(weights, request.weights_hash)
    return is_last


class ModelImporter:
    """Assembles an earlier run's trained tensors. The frozen ones come from a model listed in site.yaml."""

    def __init__(self, settings: HostSettings) -> None:
        self._settings = settings
        self._partial_model: tuple[InitialModel, FlatWeights] | None = None

    def add_chunk(self, request: ImportModelRequest) -> None:
        """Add a chunk, and store the model after the last. A model that is already stored is kept."""
        store = RunStore(self._settings.state_dir, request.job.run_id)
        if store.find_main_model():
            return
        if request.piece == 0:
            job = request.job.with_alphabet_version(request.alphabet_version)
            initial_model = InitialModel(job, self._settings, request.model_revision)
            self._partial_model = initial_model, initial_model.load_weights()
        if self._partial_model is None or request.job.main_model is None:
            raise RequestRejected(ErrorCode.BAD_REQUEST, "Expected chunk 0 of a federated or pooled model.")
        initial_model, weights = self._partial_model
        if receive_chunk(request, weights, FP32, weights.write_chunk):
            initial_model.set_final_delimiter(request.final_delimiter)
            store.save_model(request.job.main_model, initial_model.frozen, weights)
            self._partial_model = None

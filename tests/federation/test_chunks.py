"""Weights that are sent in many chunks, to several groups of nodes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fl_app.federation.aggregation.flat_weights import FP32, FlatWeights
from fl_app.federation.protocol.error_codes import ErrorCode
from fl_app.federation.protocol.replies import ErrorReply
from fl_app.federation.protocol.requests import LoadRequest, PrepareRequest, ScoreRequest
from tests.federation.harness import make_tiny_job


@pytest.fixture
def use_small_chunks(monkeypatch):
    def patch_sizes():
        monkeypatch.setattr("fl_app.federation.aggregation.flat_weights.CHUNK_BYTES", 20_004)
        monkeypatch.setattr("fl_app.federation.server.node_registry.MAX_CONCURRENT_TRANSFERS", 2)

    return patch_sizes


@settings(derandomize=True, max_examples=30, deadline=None)
@given(sizes=st.lists(st.integers(0, 150_000), min_size=1, max_size=5), length=st.integers(20_000, 200_000))
def test_chunks_cover_every_value_once(sizes, length):
    values = np.arange(1, sum(sizes) + 1, dtype=np.float32)
    source, target = (
        FlatWeights(dict(zip("abcde", np.split(flat, np.cumsum(sizes)[:-1]), strict=False)))
        for flat in (values, np.zeros_like(values))
    )
    assert (target.hash == source.hash) == (not sum(sizes))
    for start in range(0, source.size, length):
        chunk = slice(start, min(start + length, source.size))
        assert source.read_chunk(chunk) == values[chunk].tobytes()
        target.write_chunk(chunk, np.frombuffer(source.read_chunk(chunk), FP32))
    assert target.hash == source.hash


def test_the_chunk_size_does_not_change_models_or_scores(federate, corpora, use_small_chunks):
    job = make_tiny_job(updates="fp32", trains="federated site pooled")

    def run_federation():
        federation = federate(
            dummy=corpora[4], pooled=True, allow_unmasked_updates=True, allow_model_release=True
        )
        report = federation.run(job)
        scores = {
            name: [score and score.wer for score in node.models.values()]
            for name, node in report.nodes.items()
        }
        return federation, (scores, report.rounds[-1].weights_hash, report.pooled.weights_hash)

    _, expected = run_federation()
    use_small_chunks()
    federation, actual = run_federation()
    assert actual == expected
    for kind in ("upload", "apply", "load", "release"):
        assert max(request.piece for _, request, _ in federation.list_traffic(kind)) > 3


def test_the_masked_sum_of_chunks_matches_fedavg_within_rounding(federate, use_small_chunks, equal_updates):
    use_small_chunks()
    federation = federate(5, allow_unmasked_updates=True)
    jobs = [make_tiny_job(rounds=1, updates=updates) for updates in ("ring", "fp32")]
    for job in jobs:
        federation.run(job)
    masked, unmasked = (
        federation.get_store("a", job).load_model_weights("federated").tensors for job in jobs
    )
    for name, scale in zip(masked, federation.list_traffic("apply")[0][1].steps, strict=True):
        assert np.abs(masked[name] - unmasked[name]).max() <= 5 * scale + 1e-7


@pytest.mark.parametrize("kind", ["upload", "apply"])
def test_a_site_that_fails_during_a_transfer_corrupts_nothing(federate, use_small_chunks, kind):
    use_small_chunks()
    federation, job, dropped_replies = federate(4), make_tiny_job(), []

    def inject_fault(name, request, handle_request):
        if (name, request.kind, getattr(request, "piece", 0)) == ("d", kind, 1) and not dropped_replies:
            return dropped_replies.append(handle_request(request))
        return handle_request(request)

    federation.inject_fault = inject_fault
    report = federation.run(job)
    assert dropped_replies and ["".join(record.roster) for record in report.committed_rounds] == [
        "abc" if kind == "upload" else "abcd",
        "abcd",
    ]
    assert {federation.get_store(name, job).load_model_weights("federated").hash for name in "abcd"} == {
        report.rounds[-1].weights_hash
    }


def test_a_chunk_with_a_wrong_size_or_index_changes_nothing(federate):
    node = federate().create_node("a", make_tiny_job())
    node.handle_request(PrepareRequest())
    before = node.handle_request(ScoreRequest()).model_dump(exclude={"signature"})
    for index, payload in ((0, bytes(8)), (1, b"")):
        reply = node.handle_request(LoadRequest(piece=index, weights_hash="0" * 64, payload=payload))
        assert reply == ErrorReply(code=ErrorCode.BAD_REQUEST)
    assert node.handle_request(ScoreRequest()).model_dump(exclude={"signature"}) == before

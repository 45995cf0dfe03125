"""The size of a masked round with as many values and tensors as Parakeet's adapters of rank 16."""

from types import SimpleNamespace

import numpy as np

from fl_app.federation.aggregation.flat_weights import FlatWeights
from fl_app.federation.host.config import SiteSettings
from fl_app.federation.protocol import replies, requests
from fl_app.federation.protocol.membership import NodeIdentity
from fl_app.federation.protocol.serialization import encode_message
from fl_app.federation.site.journal import Journal
from fl_app.federation.site.model_update import ModelUpdate
from tests.federation.harness import get_private_key, get_root_certificate, make_membership, make_tiny_job

TENSOR_COUNT, TENSOR_SIZE = 500, 23_600
SITES = "abcdefghij"  # The largest cohort whose sum has 8 bits.


def count_bytes(*messages):
    return sum(len(part) for message in messages for part in encode_message(message).values())


def test_a_site_moves_under_12_mb_each_way(tmp_path):
    job, rng = make_tiny_job(), np.random.default_rng(0)
    values = rng.random(TENSOR_SIZE, np.float32)
    delta = FlatWeights({f"t{index}": values * rng.uniform(1e-5, 1e-3) for index in range(TENSOR_COUNT)})
    train = requests.TrainRequest(round=1, position=1, weights_hash="0" * 64, optimizer_round=0)
    statistics, updates = SimpleNamespace(seconds=100, utterances=20), {}
    for name in SITES:
        identity = NodeIdentity(name, get_private_key(name), get_root_certificate(), 1)
        journal = Journal(tmp_path / name, job.run_id)
        updates[name] = ModelUpdate(job, identity, journal, train, statistics, delta, 0, repeatable=True)

    statements = {name: update.signed_statement for name, update in updates.items()}
    membership = make_membership(dict.fromkeys(SITES, "site"))
    upload = requests.UploadRequest(roll=membership, roster=statements, piece=0)
    cohort = updates["a"].verify_cohort(upload, SiteSettings())
    payload, scales = updates["a"].encode_chunk(cohort, 0), tuple(cohort.quantizer.scales)
    apply = requests.ApplyRequest(sites=10, steps=scales, piece=0, weights_hash="0" * 64, payload=payload)

    assert len(payload) == delta.size
    assert count_bytes(statements["a"], replies.UploadReply(payload=payload)) < 12e6
    assert count_bytes(train, upload, apply) < 12e6

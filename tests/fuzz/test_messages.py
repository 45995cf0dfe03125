"""Fuzzes a run by mutating one of its messages."""

import json
import shutil
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fl_app.errors import RunError
from fl_app.federation.protocol import ledger
from fl_app.federation.protocol.error_codes import ErrorCode
from fl_app.federation.protocol.replies import REPLY_ADAPTER, ErrorReply, PayloadMessage
from fl_app.federation.protocol.requests import REQUEST_ADAPTER
from fl_app.federation.protocol.run_record import Report
from fl_app.federation.protocol.serialization import decode_message, encode_message
from fl_app.federation.server.coordinator import Coordinator
from tests.federation.harness import Federation, make_tiny_job
from tests.fuzz.mutation import configure_fuzzing, limit_resources, mutate_bytes, mutate_structure

JOB = make_tiny_job(rounds=1, trains=["federated", "site"])


@pytest.fixture(scope="module")
def federation(tmp_path_factory, headless, corpora):
    federation = Federation(
        tmp_path_factory.mktemp("federation"), headless, corpora[:3], allow_model_release=True
    )
    assert federation.run(JOB).is_complete
    return federation


class Traffic(list):
    __repr__ = object.__repr__  # A failure would print every message.


@pytest.fixture(scope="module")
def traffic(federation):
    return Traffic(federation.traffic)


@st.composite
def mutate_message(draw, message):
    """Return `message` encoded, with one field or the payload replaced."""
    encoded = encode_message(message)
    if isinstance(message, PayloadMessage) and draw(st.booleans()):
        payload = encoded["payload"]
        return encoded | {
            "payload": draw(st.sampled_from([b"", payload[1:], payload * 2, b"\xff" * len(payload)]))
        }
    return encoded | {"json": json.dumps(draw(mutate_structure(json.loads(encoded["json"]))))}


def mutate_to_valid_message(message, adapter):
    def try_decode(encoded):
        with suppress(ValueError):
            return decode_message(encoded, adapter)

    return mutate_message(message).map(try_decode).filter(lambda decoded: decoded not in (None, message))


def has_fields(message):
    return len(type(message).model_fields) > 1


@configure_fuzzing(200)
@given(st.data())
def test_a_decoded_message_survives_a_round_trip(traffic, data):
    _, request, reply = data.draw(st.sampled_from(traffic))
    message, adapter = data.draw(st.sampled_from([(request, REQUEST_ADAPTER), (reply, REPLY_ADAPTER)]))
    encoded = encode_message(message)
    corrupted = mutate_bytes(encoded["json"]).map(
        lambda content: encoded | {"json": content.decode(errors="surrogateescape")}
    )
    encoded = data.draw(mutate_message(message) | corrupted | mutate_structure(encoded))
    with limit_resources():
        try:
            decoded = decode_message(encoded, adapter)
        except ValueError:
            return
        assert decode_message(encode_message(decoded), adapter) == decoded


@configure_fuzzing(100)
@given(st.data())
def test_a_site_never_replies_with_an_internal_error(federation, traffic, data):
    requests_to_site = [request for name, request, _ in traffic if name == "a" and has_fields(request)]
    kind = data.draw(st.sampled_from(sorted({request.kind for request in requests_to_site})))
    request = data.draw(
        mutate_to_valid_message(
            next(request for request in requests_to_site if request.kind == kind), REQUEST_ADAPTER
        )
    )
    with limit_resources():
        reply = federation.nodes["a"].handle_request(request)
    assert not (isinstance(reply, ErrorReply) and reply.code in (ErrorCode.INTERNAL, ErrorCode.OUT_OF_MEMORY))


class ReplayTransport:
    """A transport that repeats the replies in `traffic`, with the entry at `replaced_index` replaced."""

    def __init__(self, traffic, replaced_index, reply):
        self.replies = [
            (*entry[:2], reply) if index == replaced_index else entry for index, entry in enumerate(traffic)
        ]

    def get_connected_nodes(self):
        return {name for name, _, _ in self.replies}

    def has_membership_changed(self):
        return False

    def send_requests(self, requests, wait):
        replies = {}
        for name, request in requests.items():
            matching = [entry for entry in self.replies if (entry[0], entry[1].kind) == (name, request.kind)]
            replies[name] = matching[0][2] if matching else ErrorReply(code=ErrorCode.BAD_REQUEST)
            if len(matching) > 1:
                self.replies.remove(matching[0])
        return replies


@configure_fuzzing(100)
@given(st.data())
def test_the_coordinator_leaves_a_readable_report(federation, traffic, data):
    indices = [index for index, (name, _, reply) in enumerate(traffic) if name == "a" and has_fields(reply)]
    replaced_index = data.draw(st.sampled_from(indices))
    others = st.sampled_from([reply for _, _, reply in traffic])
    transport = ReplayTransport(
        traffic,
        replaced_index,
        data.draw(mutate_to_valid_message(traffic[replaced_index][2], REPLY_ADAPTER) | others),
    )
    directory = federation.get_store("server", JOB).directory
    shutil.rmtree(directory, ignore_errors=True)
    coordinator = Coordinator(JOB, federation.server_settings, federation.membership, transport)
    with limit_resources(), suppress(RunError):
        coordinator.run()
        assert Report.read(directory) == coordinator.report
        assert not list(ledger.find_errors(Report.read(directory)))
    report = Report.read(directory) or coordinator.report  # An early rejection stores no report.
    assert report.run == JOB.run_id


def test_an_unmodified_replay_completes(federation, traffic):
    shutil.rmtree(federation.get_store("server", JOB).directory, ignore_errors=True)
    transport = ReplayTransport(traffic, None, None)
    assert Coordinator(JOB, federation.server_settings, federation.membership, transport).run().is_complete

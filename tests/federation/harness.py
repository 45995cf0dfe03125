"""A whole federation in one process. Every message is serialized, and a test can inject faults."""

import hashlib
import json
from collections import deque
from datetime import datetime
from functools import cache
from urllib.parse import quote

from cryptography import x509
from cryptography.hazmat.primitives import hashes

from fl_app.common.files import write_text
from fl_app.federation.host.config import ServerSettings, SiteSettings
from fl_app.federation.host.run_store import RunStore
from fl_app.federation.protocol.job import Job
from fl_app.federation.protocol.membership import Member, MembershipList, NodeIdentity, SignedMembershipList
from fl_app.federation.protocol.replies import REPLY_ADAPTER
from fl_app.federation.protocol.requests import REQUEST_ADAPTER
from fl_app.federation.protocol.serialization import decode_message, encode_message
from fl_app.federation.protocol.signatures import sign_message
from fl_app.federation.server.coordinator import Coordinator
from fl_app.federation.server.transport import AwaitingApproval
from fl_app.federation.site.journal import Journal
from fl_app.federation.site.node import Node
from fl_app.federation.site.randomness import TrainingRandomness
from tests.released.keys import derive_key

# Admits the tiny corpora, and any number of jobs.
SMALL_CORPUS_POLICY = {
    "min_round_utterances": 1,
    "min_utterances": 1,
    "max_unapproved_jobs": 1000,
    "allow_changed_sums": True,
}


def get_private_key(name):
    return derive_key(name)


def pin_site_secret(state_dir, name):
    """Derive a node's secret from `name`, so that it trains identically in every test run."""
    if not (file := state_dir / "journal" / "site.json").exists():
        write_text(file, json.dumps({"secret": hashlib.sha256(name.encode()).hexdigest()}))


@cache
def get_root_certificate():
    key, name = get_private_key("root"), x509.Name.from_rfc4514_string("CN=root")
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, datetime(2020, 1, 1), datetime(2099, 1, 1)
    )
    return builder.sign(key, hashes.SHA256())


def make_membership(roles, serial=1, signer="root"):
    """Return a signed membership list. `roles` maps node names to roles."""
    members = {
        name: Member.from_public_key(role, get_private_key(name).public_key()) for name, role in roles.items()
    }
    membership = MembershipList(serial=serial, members=members)
    return SignedMembershipList(roll=membership, signature=sign_message(get_private_key(signer), membership))


def make_tiny_job(training=(), **overrides):
    recipe = {"epochs": 1, "batch_utterances": 3, "learning_rate": 0.002, "dropout": 0.1} | dict(training)
    return Job.model_validate(
        {"name": "tiny", "model": "tiny", "language": "en", "rounds": 2, "training": recipe} | overrides
    )


class ServerCrash(BaseException):
    """Simulates SIGKILL of the server."""


class Federation:
    """A server and its nodes, with state under `directory`. It is also the coordinator's `Transport`.

    `sites` has one corpus per site, `dummy` is the dummy node's corpus, and `policy` overrides every node's
    settings. `inject_fault(name, request, handle_request)` intercepts each request, and returns the reply or
    None for a timeout. `traffic` logs (name, request, reply), and `events` the progress events.
    """

    def __init__(
        self,
        directory,
        model,
        sites,
        dummy=None,
        pooled=False,
        model_name="tiny",
        names="abcdefgh",
        default_policy=False,
        **policy,
    ):
        self.directory = directory
        models = [{"name": model_name, "folder": model}]
        nodes = {name: {"corpora": [corpus]} for name, corpus in zip(names, sites, strict=False)}
        if dummy:
            nodes["dummy"] = {"role": "dummy", "corpora": [dummy]}
        if pooled:
            nodes["pooled"] = {"role": "pooled", "corpora": sites, "allow_model_release": True}
        policy = ({} if default_policy else SMALL_CORPUS_POLICY) | policy
        self.settings = {
            name: SiteSettings.model_validate(
                {"models": models, "state_dir": directory / quote(name, ""), "threads": 1} | policy | node
            )
            for name, node in nodes.items()
        }
        self.server_settings = ServerSettings.model_validate(
            {"models": models, "state_dir": directory / "server"}
        )
        self.roles = {name: settings.role for name, settings in self.settings.items()}
        self.membership = make_membership(self.roles)
        self.offline_nodes = set()
        self.secret_salt = ""
        self.submitter = "engineer@example.org"
        self.traffic = []
        self.events = []
        self.inject_fault = lambda name, request, handle_request: handle_request(request)

    def disable_traffic_log(self):
        """Stop logging messages, for models whose payloads would exhaust the memory."""
        self.traffic = deque(maxlen=0)

    def update_settings(self, name, **settings):
        self.settings[name] = SiteSettings.model_validate(dict(self.settings[name]) | settings)

    def create_node(self, name, job):
        pin_site_secret(self.settings[name].state_dir, name + self.secret_salt)
        identity = NodeIdentity(name, get_private_key(name), get_root_certificate(), 1)
        return Node(job, self.settings[name], identity, self.submitter, lambda: self.settings[name])

    def run(self, job):
        """Simulate one NVFlare job: the coordinator and every node start from their state on disk."""
        self.nodes = {name: self.create_node(name, job) for name in self.settings}
        return Coordinator(job, self.server_settings, self.membership, self).run()

    def get_randomness(self, name, job, purpose, resamples):
        """Return the node's secret training randomness."""
        pin_site_secret(self.settings[name].state_dir, name + self.secret_salt)
        return TrainingRandomness(
            Journal(self.settings[name].state_dir, job.run_id).derive_seed(job.hash, purpose), resamples
        )

    def get_store(self, name, job):
        return RunStore(self.directory / quote(name, ""), job.run_id)

    def list_traffic(self, kind):
        return [(name, request, reply) for name, request, reply in self.traffic if request.kind == kind]

    def get_connected_nodes(self):
        return self.nodes.keys() - self.offline_nodes

    def has_membership_changed(self):
        return False

    def wait_for_approval(self, names):
        raise AwaitingApproval(names)

    def send_requests(self, requests, options):
        self.events.append(options.event)
        replies = {}
        for name, request in requests.items():
            request, reply = decode_message(encode_message(request), REQUEST_ADAPTER), None
            if name not in self.offline_nodes:
                reply = self.inject_fault(name, request, self.nodes[name].handle_request)
            reply = reply and self.nodes[name].log_reply(reply)
            self.traffic.append((name, request, reply))
            if reply:
                replies[name] = decode_message(encode_message(reply), REPLY_ADAPTER)
        return replies

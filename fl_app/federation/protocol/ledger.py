"""The hash chain over the parts of a report, and the claims that nodes sign.

An entry holds the name and the hash of one part. If a part changes, as when a late node adds its scores, it
gets another entry, and the last one is authoritative.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import BaseModel

from fl_app.common.json_record import dump_for_hash
from fl_app.federation.protocol.membership import SignedMembershipList
from fl_app.federation.protocol.replies import Claim, DatasetSummary, EvaluationCounts, ModelComparison
from fl_app.federation.protocol.run_record import LedgerEntry, Report

_JOB_FIELDS = {
    "format",
    "run",
    "job_hash",
    "job",
    "fedasr_version",
    "normaliser_version",
    "alphabet_version",
    "start_hash",
    "model_revision",
}
_NON_OUTCOME_FIELDS = {*_JOB_FIELDS, "rounds", "nodes", "ledger", "countersignatures"}


def compute_digest(*parts: Any) -> str:
    """Return the SHA-256 of `parts` as canonical JSON."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _hash_history(report: Report) -> list[tuple[str, str]]:
    rounds = ((f"round {record.round}", compute_digest(dump_for_hash(record))) for record in report.rounds)
    return [("job", compute_digest(dump_for_hash(report, include=_JOB_FIELDS))), *rounds]


def _hash_results(report: Report) -> list[tuple[str, str]]:
    nodes = ((f"node {name}", compute_digest(dump_for_hash(node))) for name, node in report.nodes.items())
    return [*nodes, ("outcome", compute_digest(dump_for_hash(report, exclude=_NON_OUTCOME_FIELDS)))]


def get_head(report: Report) -> str:
    """Return the hash that covers the whole ledger."""
    return report.ledger[-1].head if report.ledger else ""


def append_entries(report: Report, *, with_results: bool = False) -> None:
    """Add an entry for each new or changed part of `report`, which invalidates its countersignatures."""
    recorded = {entry.part: entry.hash for entry in report.ledger}
    for part, content_hash in _hash_history(report) + (_hash_results(report) if with_results else []):
        if recorded.get(part) != content_hash:
            head = compute_digest(get_head(report), part, content_hash)
            report.ledger.append(LedgerEntry(part=part, hash=content_hash, head=head))
            report.countersignatures = {}


def find_errors(report: Report) -> Iterator[str]:
    """Yield each inconsistency between a finished report and its ledger."""
    previous = ""
    for number, entry in enumerate(report.ledger, 1):
        if entry.head != compute_digest(previous, entry.part, entry.hash):
            yield f"ledger entry {number} ({entry.part}): it does not follow from the entry before it"
        previous = entry.head
    parts = _hash_history(report) + _hash_results(report)
    recorded = {entry.part: entry.hash for entry in report.ledger}
    for part, content_hash in parts:
        if recorded.get(part) != content_hash:
            problem = "differs from its ledger entry" if part in recorded else "is not in the ledger"
            yield f"{part}: it {problem}"
    for part in sorted(recorded.keys() - dict(parts).keys()):
        yield f"{part}: it is in the ledger, and missing from the report"
    for expected_number, record in enumerate(report.rounds, 1):
        if record.round != expected_number:
            yield f"round {record.round}: expected round {expected_number} at this index"
            break


def build_score_claim(job_hash: str, node: str, test_fingerprint: str | None, counts: BaseModel) -> Claim:
    """Return the claim that `node` measured `counts` on the test set `test_fingerprint`."""
    values = {
        field: value
        for field in EvaluationCounts.model_fields
        if (value := getattr(counts, field)) != EvaluationCounts.STORED_DEFAULTS.get(field, ...)
    }
    return Claim(job_hash=job_hash, node=node, about="scores", hash=compute_digest(test_fingerprint, values))


def build_comparison_claim(
    job_hash: str, node: str, dataset: DatasetSummary, comparison: ModelComparison
) -> Claim:
    """Return the claim that `node` computed `comparison` on `dataset`."""
    digest = compute_digest(dump_for_hash(dataset), dump_for_hash(comparison))
    return Claim(job_hash=job_hash, node=node, about="findings", hash=digest)


def build_head_claim(report: Report, node: str) -> Claim:
    """Return the claim that `node` accepts the current ledger of `report`."""
    return Claim(job_hash=report.job_hash, node=node, about="ledger", hash=get_head(report))


def is_claim_signed(memberships: Iterable[SignedMembershipList], claim: Claim, signature: str | None) -> bool:
    """Return whether a key of the claim's node signed it. The caller must verify `memberships` itself."""
    members = (signed.roll.members.get(claim.node) for signed in memberships)
    return any(member.has_signed(claim, signature or "") for member in members if member)

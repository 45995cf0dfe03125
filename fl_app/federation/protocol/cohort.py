"""Checks the signed statement by which a site joins a round's cohort."""

from fl_app.federation.protocol.membership import MembershipList
from fl_app.federation.protocol.replies import SignedStatement, UpdateStatement


def find_statement_error(
    name: str, signed: SignedStatement, membership: MembershipList, expected: tuple[str, int, str, int]
) -> str | None:
    """Return why the statement of `name` is invalid for the round identity `expected`, or None."""
    if name not in membership.list_nodes("site"):
        return "it is not a training site on the membership list"
    if not membership.members[name].has_signed(signed.statement, signed.signature):
        return "its signature does not match its key on the membership list"
    if get_round_identity(signed.statement) != expected:
        return "it signed for another job, round or set of weights"
    return None


def get_round_identity(statement: UpdateStatement) -> tuple[str, int, str, int]:
    """Return the job hash, round number, weights hash and tensor count that `statement` is for."""
    return statement.job_hash, statement.round, statement.weights_hash, len(statement.largest_changes)

"""The state that a site needs across restarts to keep its updates hidden. It is never purged."""

import fcntl
import hmac
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from fl_app.common.files import write_text
from fl_app.common.json_record import read_record
from fl_app.federation.protocol.error_codes import ErrorCode, RequestRejected
from fl_app.federation.protocol.requests import TrainRequest, UnmaskRequest


class _UnmaskedRound(BaseModel):
    weights_hash: str
    roster_hash: str
    seed: str
    position: int | None = None


class _RunEntries(BaseModel):
    format: Literal[1] = 1
    unlocked: dict[int, _UnmaskedRound] = {}


class _SiteEntries(BaseModel):
    format: Literal[1] = 1
    secret: str
    roll_serial: int = 0


@contextmanager
def lock_journal(state_dir: Path) -> Iterator[None]:
    """Exclude every other process that would change the journal."""
    (state_dir / "journal").mkdir(parents=True, exist_ok=True)
    with (state_dir / "journal" / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


class Journal:
    """The site's secret, the newest membership serial that it has seen, and a run's unmasked rounds."""

    def __init__(self, state_dir: Path, run_id: str) -> None:
        self._state_dir = state_dir
        self._site_path = state_dir / "journal" / "site.json"
        self._run_path = state_dir / "journal" / "runs" / f"{run_id}.json"
        if not self._site_path.exists():
            write_text(self._site_path, _SiteEntries(secret=secrets.token_hex(32)).model_dump_json())

    @property
    def secret(self) -> bytes:
        """The HMAC key of dataset fingerprints and training seeds, so that nobody else can compute them."""
        return bytes.fromhex(read_record(_SiteEntries, self._site_path).secret)

    def derive_seed(self, job_hash: str, purpose: str) -> int:
        """Return a 128-bit seed that is the same after a restart and unknown outside this node."""
        return int.from_bytes(hmac.digest(self.secret, f"seed {job_hash} {purpose}".encode(), "sha256")[:16])

    def accept_membership_serial(self, serial: int, kit_serial: int) -> None:
        """Record `serial`, or raise `RequestRejected` if it is below `kit_serial` or one seen before."""
        entries = read_record(_SiteEntries, self._site_path)
        if serial < (min_serial := max(entries.roll_serial, kit_serial)):
            raise RequestRejected(
                ErrorCode.BAD_ROSTER, f"Expected a membership serial of {min_serial} or more, found {serial}."
            )
        if serial > entries.roll_serial:
            write_text(self._site_path, entries.model_copy(update={"roll_serial": serial}).model_dump_json())

    def has_unmasked(self, round_number: int) -> bool:
        """Return whether the self-mask seed of `round_number` has been revealed."""
        return round_number in self._read_unmasked_rounds()

    def list_unmasked_rounds(self) -> set[int]:
        """Return the numbers of the rounds whose self-mask seeds have been revealed."""
        return set(self._read_unmasked_rounds())

    def is_retry(self, request: TrainRequest) -> bool:
        """Return whether an update from the same weights, or with the same randomness, has been unmasked."""
        return any(
            entry.weights_hash == request.weights_hash or entry.position == request.position
            for entry in self._read_unmasked_rounds().values()
        )

    def record_unmasking(
        self, request: UnmaskRequest, train_request: TrainRequest, seed: bytes, *, repeatable: bool
    ) -> None:
        """Record `seed`. A `repeatable` update used the run's first seed, so another process may have it."""
        with lock_journal(self._state_dir):
            if request.round in (rounds := self._read_unmasked_rounds()):
                return
            if repeatable and self.is_retry(train_request):
                raise RequestRejected(ErrorCode.ALREADY_UNLOCKED, "Another round has unmasked this update.")
            rounds[request.round] = _UnmaskedRound(
                weights_hash=train_request.weights_hash,
                roster_hash=request.roster_hash,
                seed=seed.hex(),
                position=train_request.position,
            )
            write_text(self._run_path, _RunEntries(unlocked=rounds).model_dump_json())

    def get_mask_seed(self, request: UnmaskRequest) -> str:
        """Return the seed for the recorded cohort only: sums over two cohorts reveal their difference."""
        if (entry := self._read_unmasked_rounds().get(request.round)) is None:
            raise RequestRejected(ErrorCode.BAD_REQUEST, f"Round {request.round} has no update here.")
        if entry.roster_hash != request.roster_hash:
            raise RequestRejected(
                ErrorCode.ALREADY_UNLOCKED, f"Round {request.round} was unmasked for another cohort."
            )
        return entry.seed

    def _read_unmasked_rounds(self) -> dict[int, _UnmaskedRound]:
        return read_record(_RunEntries, self._run_path).unlocked if self._run_path.exists() else {}

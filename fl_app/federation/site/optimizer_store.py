"""A site's optimizer state between federated rounds."""

from fl_app.federation.host.run_store import RunStore
from fl_app.federation.site.local_training import load_optimizer_state
from fl_app.models.checkpoint import Tensors


class OptimizerStore:
    """Checkpoints each round's state, and keeps the latest in memory, so only a recovery reads the disk."""

    def __init__(self, store: RunStore) -> None:
        self._store = store
        self._state_by_round: dict[int, Tensors] = {}  # At most one entry.

    def save_state(self, round_number: int, state: Tensors) -> None:
        """Write the checkpoint of `round_number`, and take ownership of `state`."""
        self._store.save_checkpoint(f"optimizer-{round_number}", state)
        self._state_by_round = {round_number: state}

    def take_state(self, max_round: int) -> tuple[int, Tensors]:
        """Return the latest round up to `max_round` with an intact state, and that state, to be modified."""
        state = self._state_by_round.get(max_round)
        self.release_memory()
        if state is None:
            return load_optimizer_state(self._store, max_round)
        earlier_rounds = [n for n in self._store.list_checkpoint_numbers("optimizer") if n < max_round]
        kept_names = [f"optimizer-{number}" for number in (max_round, *earlier_rounds[:1])]
        self._store.delete_checkpoints("optimizer-", keep=kept_names)
        return max_round, state

    def release_memory(self) -> None:
        """Drop the state that is in memory. Its checkpoint remains."""
        self._state_by_round = {}

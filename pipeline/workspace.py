"""An open experiment: its store, its settings and its ledger. Every stage works on one."""

from dataclasses import dataclass
from typing import Any, Self

from slowloop.contract import keys
from slowloop.contract.errors import StoreError, UsageError
from slowloop.contract.settings import Experiment
from slowloop.contract.settings.loading import load_experiment
from slowloop.contract.store import Store, StoreLike, open_store
from slowloop.pipeline.ledger import Ledger, State


@dataclass(frozen=True)
class Workspace:
    store: Store
    experiment: Experiment
    ledger: Ledger

    @classmethod
    def open(cls, location: "StoreLike | Self") -> Self:
        """One that is already open is brought up to date with the ledger."""
        if isinstance(location, Workspace):
            location.ledger.refresh()
            return location
        store = open_store(location)
        ledger = Ledger(store)
        if not ledger.state.number:
            raise StoreError(
                f"There is no experiment in {store.url}. Check the path, or make one with `slowloop init`."
            )
        workspace = cls(store, load_experiment(store), ledger)
        workspace._require_same_spaces()
        return workspace

    @property
    def state(self) -> State:
        return self.ledger.state

    @property
    def settings(self) -> dict[str, Any]:
        """As plain JSON, defaults included."""
        return self.experiment.model_dump(mode="json")

    def _require_same_spaces(self) -> None:
        settings = self.settings
        for what in ("observation", "action"):
            if _without_names(settings[what]) != _without_names(self.state.settings[what]):
                raise UsageError(
                    f"{self.store.url}/{keys.SETTINGS}: the {what} space has changed, and the table and the policies "
                    f"were made for {self.state.settings[what]}. Put that back. For another space, `slowloop init` a "
                    "new store; `slowloop ingest --from` and `slowloop pretrain` carry over the logs that still fit."
                )


WorkspaceLike = StoreLike | Workspace


def _without_names(spec: dict[str, Any]) -> dict[str, Any]:
    if spec["type"] == "dict":
        return {key: _without_names(inner) for key, inner in spec["spaces"].items()}
    return {key: value for key, value in spec.items() if key != "names"}

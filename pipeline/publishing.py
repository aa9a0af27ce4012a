"""Making what collectors read agree with the ledger. Every run does this, so a crash half-way mends itself."""

import json

from slowloop.contract import keys
from slowloop.contract.bundle import Bundle, BundleRef, Pointer
from slowloop.contract.errors import StoreError
from slowloop.pipeline.ledger import State
from slowloop.pipeline.workspace import Workspace

CURRENT_EXPORTS = f"{keys.POLICIES}/current"
EXPORTED = f"{CURRENT_EXPORTS}/exports.json"
EXPORTED_FORMAT = 1


def publish(workspace: Workspace) -> int:
    """Returns the current version."""
    store = workspace.store
    while True:
        found = _read_current(workspace)
        state = workspace.ledger.refresh()  # After that read, so that the ledger is at least as new.
        wanted = current_pointer(state)
        if found is not None and found.experiment_id == wanted.experiment_id and found.ledger > state.number:
            raise StoreError(
                f"{store.url}/{keys.CURRENT} comes from ledger entry {found.ledger}, and the ledger ends at "
                f"{state.number}. Restore the missing entries from a backup, then run `slowloop verify`."
            )
        exported = _export(workspace, wanted.policy)
        if found == wanted and not exported:
            return wanted.policy.version
        done = found.latest_version if found and found.experiment_id == wanted.experiment_id else -1
        for version in range(done + 1, len(state.versions)):
            store.write(keys.version_pointer(version), version_pointer(state, version).to_bytes())
        if found != wanted:
            store.write(keys.CURRENT, wanted.to_bytes())
        # A slower run may have just overwritten a newer pointer, so go round and look again.


def current_pointer(state: State) -> Pointer:
    standing = state.standing
    trial = standing.candidate if standing.canary_share else None
    return Pointer(
        state.experiment_id,
        state.standing_number,
        state.versions[standing.current].bundle,
        len(state.versions) - 1,
        None if trial is None else state.versions[trial].bundle,
        standing.canary_share,
    )


def version_pointer(state: State, version: int) -> Pointer:
    return Pointer(state.experiment_id, state.versions[version].entry, state.versions[version].bundle, version)


def export_files_of(workspace: Workspace, bundle: BundleRef) -> dict[str, bytes]:
    """The files of the `exports` setting, as FORMAT/NAME."""
    if not workspace.experiment.exports:
        return {}
    from slowloop.pipeline.exports import export_files

    loaded = Bundle.read(workspace.store, bundle)
    return {
        f"{format_name}/{name}": data
        for format_name in workspace.experiment.exports
        for name, data in export_files(loaded, format_name).items()
    }


def _read_current(workspace: Workspace) -> Pointer | None:
    data = workspace.store.read_if_present(keys.CURRENT)
    try:
        return None if data is None else Pointer.from_bytes(data, keys.CURRENT)
    except StoreError:
        return None  # Damaged, so it is written anew.


def _export(workspace: Workspace, bundle: BundleRef) -> bool:
    """Beside the bundle, and at a path that stays the same. Returns whether anything was written."""
    if not workspace.experiment.exports:
        return False
    record = {"format": EXPORTED_FORMAT, "version": bundle.version, "exports": workspace.experiment.exports}
    marker = json.dumps(record).encode()
    if workspace.store.read_if_present(EXPORTED) == marker:
        return False
    files = export_files_of(workspace, bundle)
    workspace.store.delete(EXPORTED)  # It is there only while the files beside it are all of one version.
    for folder in (f"{bundle.folder}/exports", CURRENT_EXPORTS):
        for name, data in files.items():
            workspace.store.write(f"{folder}/{name}", data)
    workspace.store.write(EXPORTED, marker)
    return True

"""What ingest and training did, as lines of text."""

from collections.abc import Sequence

from slowloop.cli.text import counted, number
from slowloop.pipeline.intake.arrivals import short_name
from slowloop.pipeline.ledger.records import FileRecord, Update
from slowloop.pipeline.readiness import Readiness, demonstration_notice
from slowloop.pipeline.workspace import Workspace

_MOST_LINES = 20


def ingest_lines(files: Sequence[FileRecord], overdue_steps: int = 0) -> list[str]:
    accepted = [record for record in files if record.outcome == "accepted"]
    steps = sum(record.steps for record in files)
    lines = [
        f"Accepted {counted(steps, 'new step')} from {counted(len(accepted), 'file')}." if files else "No new files."
    ]
    named = [(short_name(record.key), record) for record in files]
    for group in (
        [f"Quarantined {problem.describe(name)}" for name, record in named for problem in record.problems[:3]],
        [f"Warning: {warning.describe(name)}" for name, record in named for warning in record.warnings],
        [f"Waiting: {name}: {record.waiting}" for name, record in named if record.waiting],
        [f"Duplicate: {name} repeats {short_name(r.duplicate_of)}." for name, r in named if r.duplicate_of],
    ):
        lines += group[:_MOST_LINES]
        if len(group) > _MOST_LINES:
            lines.append(f"... and {len(group) - _MOST_LINES:,} more. `slowloop status --json` lists them.")
    if overdue_steps:
        lines.append(f"Excluded {counted(overdue_steps, 'step')} whose reward did not come within reward_wait.")
    return lines


def readiness_line(ready: Readiness) -> str:
    progress = f"{ready.fresh:,}/{ready.needed:,} {ready.unit}"
    return (
        f"An update is due ({progress})."
        if ready.due
        else f"No update is due ({progress}): waiting for {ready.waiting_for}."
    )


def update_lines(update: Update) -> list[str]:
    lines = [f"Setting changed: {key}: {old} -> {new}" for key, (old, new) in update.changed_settings.items()]
    if update.version is None or update.standing is None:
        return [*lines, f"The update was held back: {update.held_back}. Collectors keep the policy that they have."]
    version, standing = update.version.bundle.version, update.standing
    figures = [f"{name.replace('_', ' ')} {number(update.metrics[name])}" for name in _SHOWN if name in update.metrics]
    details = ", ".join([*([counted(update.fresh_steps, "fresh step")] if update.fresh_steps else []), *figures])
    made = f"version {version} ({details})" if details else f"version {version}"
    if standing.current == version:
        return [*lines, f"Published {made}."]
    if standing.canary_share:
        return [*lines, f"Made {made}. It plays {standing.canary_share:.0%} of episodes until the canary test decides."]
    command = "resume STORE" if standing.paused else f"promote STORE {version}"
    return [*lines, f"Made {made}. Collectors keep version {standing.current} until `slowloop {command}`."]


def notice_lines(workspace: Workspace) -> list[str]:
    notice = demonstration_notice(workspace)
    return [notice] if notice else []


_SHOWN = ("kl", "explained_variance")

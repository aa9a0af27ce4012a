"""From the inbox to the table."""

from typing import TYPE_CHECKING

from slowloop.contract.store import ObjectInfo
from slowloop.pipeline.ingest import tidy
from slowloop.pipeline.intake.arrivals import Arrival, find_new_files, list_inbox
from slowloop.pipeline.publishing import publish
from slowloop.tasks.run import Run
from slowloop.tasks.stage import stage

if TYPE_CHECKING:
    from slowloop.pipeline.intake.reading import Reading


class Inbox:
    """A handle on the files that a run found. Tasks pass it on, which draws the flow's graph."""

    def __init__(self, listing: list[ObjectInfo], unread: list[Arrival]) -> None:
        self.listing, self.unread = listing, unread
        self.readings: list[Reading] = []


@stage("find new files")
def find_files(run: Run, final: bool) -> Inbox:
    publish(run.workspace)  # An earlier run may have died between its commit and this.
    listing = list_inbox(run.workspace.store)
    return Inbox(listing, find_new_files(run.workspace, listing, final=final))


@stage("read and validate")
def read_files(run: Run, inbox: Inbox) -> Inbox:
    """As many files as one commit should hold."""
    from slowloop.pipeline.intake.reading import read_batch

    inbox.readings = read_batch(run.workspace, inbox.unread)
    return inbox


@stage("merge into the table")
def merge_files(run: Run, inbox: Inbox) -> Inbox:
    from slowloop.pipeline.intake.merging import merge

    if merged := merge(run.workspace, inbox.readings):
        run.outcome.files += merged.files
    inbox.unread, inbox.readings = inbox.unread[len(inbox.readings) :], []
    return inbox


@stage("tidy")
def tidy_store(run: Run, inbox: Inbox) -> Inbox:
    run.outcome.overdue_steps += tidy(run.workspace, inbox.listing)
    return inbox

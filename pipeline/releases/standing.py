"""How each action changes which version plays which part."""

from msgspec.structs import replace

from slowloop.contract.settings import Experiment
from slowloop.pipeline.ledger.records import ReleaseState


def offered(experiment: Experiment, standing: ReleaseState, version: int) -> ReleaseState:
    """A new version goes as far as the `release` setting and a pause let it."""
    if experiment.release in ("auto", "shadow") and not standing.paused:
        return restored(standing, version)
    share = experiment.canary.share if experiment.release == "canary" and not standing.paused else 0.0
    return replace(standing, parent=version, candidate=version, canary_share=share)


def restored(standing: ReleaseState, version: int) -> ReleaseState:
    """Collectors use this version, and training goes on from it."""
    return ReleaseState(current=version, parent=version, paused=standing.paused, left_shadow=standing.left_shadow)


def settled(experiment: Experiment, standing: ReleaseState) -> ReleaseState:
    """A waiting candidate, treated as it would be if it were new."""
    return standing if standing.candidate is None else offered(experiment, standing, standing.candidate)


def in_shadow(experiment: Experiment, standing: ReleaseState) -> bool:
    return experiment.release == "shadow" and not standing.left_shadow

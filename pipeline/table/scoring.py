"""Rewards by `reward_formula`. None is stored: each is worked out from its step's values when it is needed."""

import functools
import json

import numpy as np

from slowloop.contract.encoding import ActionLayout
from slowloop.contract.formula import Formula, parse_formula
from slowloop.contract.formula.tree import When
from slowloop.contract.space_specs import space_from_spec
from slowloop.contract.spaces import Array
from slowloop.pipeline.ledger.records import Scoring
from slowloop.pipeline.table.identity import pick
from slowloop.pipeline.table.steps import Steps


class Scorer:
    """An index that is read for a formula holds, as its `obs`, the values that the formula names."""

    def __init__(self, formula: Formula, layout: ActionLayout) -> None:
        self.formula, self._layout = formula, layout
        self._elements = list(dict.fromkeys(term.element for term in formula.terms))
        self.columns = sorted({"obs" if each.role == "obs" else "applied_action" for each in self._elements})

    def values(self, steps: Steps) -> Array:
        """[rows, values], and NaN for one that the row does not have."""
        values = np.empty((len(steps), len(self._elements)))
        applied = self._layout.clip(steps.applied) if "applied_action" in self.columns else steps.action
        for column, element in enumerate(self._elements):
            batch, is_sound = (steps.obs, steps.observed) if element.role == "obs" else (applied, steps.acted)
            values[:, column] = np.where(is_sound, element.of(batch), np.nan)
        return values

    def rewards(self, index: Steps, rows: dict[When, Array]) -> Array:
        """`rows` are those of some steps, of the steps before them and of their next observations, or ABSENT."""
        if len(index) and index.obs.shape[1] != len(self._elements):
            raise ValueError("This index was not read for this formula.")
        values = {}
        for term in self.formula.terms:
            column = index.obs[:, self._elements.index(term.element)] if len(index) else np.zeros(0)
            values[term] = pick(column, rows[term.when], np.nan)
            if term.when == "previous":  # Without a sound step before it, a step counts as a first one.
                values[term] = np.where(np.isnan(values[term]), column[rows["now"]], values[term])
        return self.formula.evaluate(values, len(rows["now"]))


def scorer_of(scoring: Scoring) -> Scorer:
    return _scorer(scoring.formula, json.dumps(scoring.observation), json.dumps(scoring.action))


@functools.lru_cache(maxsize=4)
def _scorer(text: str, observation_spec: str, action_spec: str) -> Scorer:
    action = space_from_spec(json.loads(action_spec), "action")
    formula = parse_formula(text, space_from_spec(json.loads(observation_spec), "observation"), action)
    return Scorer(formula, ActionLayout(action))

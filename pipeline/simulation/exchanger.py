"""The demo's plant: a steam heater under a cautious PI controller, and the export that its historian would give."""

import csv
import datetime
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np

DAY, STEP_SECONDS = 1440, 60
TAGS = {"outlet": "TT101.PV", "setpoint": "TIC101.SP", "flow": "FT102.PV", "pi_output": "TIC101.OP"}
_BATCH_SECONDS = 90 * 60  # Each batch has its own setpoint.
VALVE_TAG = "TV101.POS"
SETTINGS: dict[str, Any] = {
    "name": "exchanger-demo",
    "observation": {"type": "box", "shape": [len(TAGS)], "names": list(TAGS), "low": 0, "high": 200},
    "action": {"type": "box", "shape": [1], "names": ["valve"], "low": 0, "high": 100},
    "signals": {"setpoints": ["setpoint"], "disturbances": ["flow"]},
    "reward_formula": "-abs(next.outlet - setpoint) - 0.05 * abs(valve - previous.valve)",
    "limits": {"outlet": {"low": 45, "high": 80}},
    "network": {"history": 8},
    "model": {"use": "auto"},
    "guards": {"trim": {"of": "pi_output", "by": 10}},
    "blocks": {"old_controller": 0.5},
    "release": "shadow",
    "files": [
        {
            "match": "historian/*.csv",
            "tags": {"name": "Tag", "value": "Value", "quality": "Status", "good": ["Good"]},
            "columns": {"time": "Timestamp", "obs": list(TAGS.values()), "action": VALVE_TAG},
            "every": "1m",
        }
    ],
}


class Exchanger:
    """Steam reaches the water four minutes after the valve has moved. More flow leaves it colder."""

    def __init__(self, seed: int, start: float) -> None:
        self.time, self._random = start, np.random.default_rng(seed)
        self._outlet, self._setpoint, self._flow, self._demand, self._integral = 62.0, 62.0, 20.0, 20.0, 50.0
        self._steam = deque([50.0] * 4)

    def read(self) -> list[float]:
        """In the order of TAGS. The PI controller takes its step here, so call it once a step."""
        outlet, flow = self._outlet + self._random.normal(0, 0.1), self._flow + self._random.normal(0, 0.05)
        error = self._setpoint - outlet
        self._integral = float(np.clip(self._integral + 0.025 * error, 0, 100))
        output = float(np.clip(self._integral + 0.5 * error, 0, 100))
        return [round(value, 3) for value in (outlet, self._setpoint, flow, output)]

    def move(self, valve: float) -> None:
        self._steam.append(valve)
        self._outlet += (17 + 18 * self._steam.popleft() / self._flow - self._outlet) / 14
        self._flow += (self._demand - self._flow) / 5
        if self._random.random() < 1 / 25:
            self._demand = self._random.uniform(17, 23)
        if self.time % _BATCH_SECONDS == 0:
            self._setpoint = round(self._random.uniform(59, 66))
        self.time += STEP_SECONDS


def write_export(plant: Exchanger, days: int, path: Path) -> None:
    """A row for each reading, stored only when it changes. Now and then the thermometer fails."""
    stored: dict[str, tuple[float, str]] = {}
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["Timestamp", "Tag", "Value", "Status"])
        for step in range(days * DAY):
            reading, stamp = plant.read(), datetime.datetime.fromtimestamp(plant.time, datetime.UTC).isoformat()
            for tag, value in zip((*TAGS.values(), VALVE_TAG), (*reading, reading[-1]), strict=True):
                sample = (0.0, "Bad") if tag == TAGS["outlet"] and step % 1900 == 1899 else (value, "Good")
                if stored.get(tag) != sample:
                    stored[tag] = sample
                    writer.writerow([stamp, tag, *sample])
            plant.move(reading[-1])

"""What a store should hold, worked out with dictionaries and none of slowloop's code."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Step(NamedTuple):
    """Every episode has a source of its own, and its number names both."""

    episode: int
    step: int
    last: bool
    late: bool = False  # Its reward comes in a row of its own.

    @property
    def place(self):
        return self.episode, self.step

    @property
    def reward(self):
        return 100.0 * self.episode + self.step


class LateReward(NamedTuple):
    place: tuple[int, int]


@dataclass
class Model:
    threshold: int
    steps: dict = field(default_factory=dict)  # By place.
    rewards: set = field(default_factory=set)  # The places whose late reward has come.
    retracted_steps: set = field(default_factory=set)
    retracted_rewards: set = field(default_factory=set)
    trained: set = field(default_factory=set)
    latest: int = 0
    current: int = 0
    paused: bool = False
    waiting: int | None = None  # The version that a pause holds back.

    def ingest(self, rows):
        for row in rows:
            if isinstance(row, LateReward):
                self.rewards.add(row.place)
            else:
                self.steps[row.place] = row

    def train(self):
        fresh = {place for place in self.steps if self.status(place) == "fresh"}
        if len(fresh) >= self.threshold:
            self.trained |= fresh
            self.latest += 1
            self.waiting = self.latest
            self._release()

    def retract(self, episode):
        self.retracted_steps |= {place for place in self.steps if place[0] == episode}
        self.retracted_rewards |= {place for place in self.rewards if place[0] == episode}
        self.trained -= self.retracted_steps

    def retry(self, episode):
        self.retracted_steps = {place for place in self.retracted_steps if place[0] != episode}
        self.retracted_rewards = {place for place in self.retracted_rewards if place[0] != episode}

    def rollback(self, version):
        self.current, self.paused, self.waiting = version, True, None

    def resume(self):
        self.paused = False
        self._release()

    def _release(self):
        if not self.paused and self.waiting is not None:
            self.current, self.waiting = self.waiting, None

    def reward(self, place):
        step = self.steps[place]
        return step.reward if not step.late or place in self.rewards - self.retracted_rewards else None

    def status(self, place):
        following = None if self.steps[place].last else (place[0], place[1] + 1)
        if place in self.retracted_steps or following in self.retracted_steps:
            return "excluded"
        if self.reward(place) is None or (following and following not in self.steps):
            return "pending"
        return "trained" if place in self.trained else "fresh"

    def view(self):
        steps = sorted((place, self.reward(place), self.status(place)) for place in self.steps)
        return {"steps": steps, "latest": self.latest, "current": self.current}

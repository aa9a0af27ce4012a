"""The tank's control loop: python rig.py STORE WORKDIR"""

import sys

from tank import Tank

from slowloop.collector import Collector

store, workdir = sys.argv[1:]
tank, errors = Tank(), []

with Collector(store, workdir) as rig:  # Fetches the newest policy now, and uploads the steps at the end.
    rig.abandon_episode()  # If the last run died half-way, its episode is over: we are about to reset the tank.
    for _episode in range(10):
        tank.reset()
        obs, reward = tank.read_sensors(), None
        for _minute in range(30):
            action = rig.act(obs, reward=reward)  # The reward is for the previous action.
            tank.run_pump(float(action[0]))
            obs = level, target = tank.read_sensors()
            reward = -abs(level - target)
            errors.append(-reward)
        rig.end_episode(obs, reward=reward, truncated=True)  # Time ran out; the task itself did not end.
    print(f"policy {rig.policy_version()}: mean error {sum(errors) / len(errors):.1f} cm")

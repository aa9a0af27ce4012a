"""The PPO update as a stage: whether it is due, which steps it learns from, and running it."""

"""Real steps until a policy is good, beside Stable-Baselines3. docs/benchmarks.md has the method."""

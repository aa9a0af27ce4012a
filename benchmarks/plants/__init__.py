"""From a PI controller's log to a better policy, with no live step."""

"""Looking at files before they go in: `check`, and the settings that `init --from` drafts."""

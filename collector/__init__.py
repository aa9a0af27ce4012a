"""The rig's end: act, journal, upload, fetch the policy."""

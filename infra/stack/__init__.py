"""The services on one machine, on loopback: what `slowloop up` starts."""

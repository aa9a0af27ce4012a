"""Outside services: MLflow, the Prefect server, the arrival relay and the local stack."""

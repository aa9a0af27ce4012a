# What `slowloop deploy` makes, for those who keep their deployments in Prefect's own file:
#
#   export SLOWLOOP_STORE=s3://experiments/furnace MLFLOW_TRACKING_URI=http://mlflow:5000
#   prefect worker start --pool slowloop --type process &
#   prefect deploy --all
#   prefect deployment run slowloop-preflight/experiment --watch
#
# A folder is given by its real, absolute path. For another experiment, repeat the entries with its name and store.
name: slowloop
pull: []  # The worker has the package installed.

definitions:
  placement: &placement
    name: experiment
    parameters:
      store: "{{ $SLOWLOOP_STORE }}"
      credentials: []  # Blocks, such as aws-credentials/NAME or MLFLOW_TRACKING_TOKEN=secret/NAME.
    work_pool:
      name: slowloop
      job_variables:
        env:
          MLFLOW_TRACKING_URI: "{{ $MLFLOW_TRACKING_URI }}"  # Anyone who opens Prefect can read this.

deployments:
  - <<: *placement
    entrypoint: slowloop.flows.loop.run_loop
    schedules:
      - interval: 600
    concurrency_limit:
      limit: 1
      collision_strategy: ENQUEUE
    triggers:
      - type: event
        name: "experiment: files arrived"
        expect: [slowloop.files.arrived]  # From `slowloop relay`, which makes one event of a burst.
        match:
          slowloop.store: "{{ $SLOWLOOP_STORE }}"

  - <<: *placement
    entrypoint: slowloop.flows.pretraining.run_pretraining

  - <<: *placement
    entrypoint: slowloop.flows.preflight.run_preflight

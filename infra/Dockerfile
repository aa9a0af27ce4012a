# One image for the worker, the relay, and the Prefect and MLflow servers. From the repository's root:
#   docker build -f infra/Dockerfile -t slowloop .
FROM python:3.11-slim

# An index of CPU-only torch builds makes the image several gigabytes smaller.
ARG PIP_EXTRA_INDEX_URL

RUN --mount=type=bind,target=/source \
    cp -r /source /tmp/source \
    && pip install --no-cache-dir --constraint /source/constraints.txt '/tmp/source[aws,dask]' psycopg2-binary \
    && rm -rf /tmp/source \
    && useradd --create-home slowloop \
    && install -d -o slowloop /data

ENV DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI="" \
    PYTHONUNBUFFERED=1

USER slowloop
WORKDIR /home/slowloop
CMD ["slowloop", "--help"]

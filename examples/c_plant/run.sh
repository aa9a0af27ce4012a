#!/bin/sh
# A controller with no Python learns over rounds: play, upload, wait, fetch the new weights.
#
#     run.sh FOLDER [ROUNDS]
set -eu
here=$(dirname "$0") folder=$1 rounds=${2:-5}
store=$folder/store
current=$store/policies/current/c

slowloop init "$store" --config "$here/experiment.yaml" >/dev/null
${CC:-cc} -std=c99 -O2 -Wall -I "$current" "$here/plant.c" "$current/slowloop.c" "$current/slowloop_csv.c" -lm \
    -o "$folder/plant"

version=0
for round in $(seq "$rounds"); do
    cp "$current/slowloop_weights.bin" "$folder/flash.bin"
    "$folder/plant" "$folder/flash.bin" "$round" >"$folder/episodes.csv"
    mv "$folder/episodes.csv" "$store/inbox/round-$round.csv"

    # The trainer's side. In real use it runs elsewhere, as `slowloop up` or a deployment.
    { slowloop ingest "$store" && slowloop train "$store"; } >>"$folder/trainer.log" 2>&1 &

    version=$(slowloop wait "$store" --newer-than "$version" --timeout 5m)
    wait
done
echo "Policy $version is ready in $current."

#!/bin/sh
# Two episodes in which every step is a new process, with an update between them.
#
#     run.sh FOLDER
set -eu
here=$(dirname "$0") folder=$1

episode() {
    for _ in 1 2 3 4 5 6 7; do  # Six actions, and the end.
        sh "$here/step.sh" "$folder/store" "$folder/rig"
    done
    slowloop ingest "$folder/store" >&2
}

slowloop init "$folder/store" --config "$here/experiment.yaml" >&2
episode
slowloop train "$folder/store" >&2
episode

#!/bin/sh
# One step of a greenhouse heater, as cron would run it: nothing stays in memory between steps.
#
#     step.sh STORE FOLDER
set -eu
store=$1 folder=$2
hours_per_episode=6
export LC_ALL=C  # Decimal points.

# The simulated greenhouse. Yours would be a sensor and a relay.
mkdir -p "$folder"
[ -f "$folder/greenhouse" ] || echo "0 15" >"$folder/greenhouse"
read -r tick temperature <"$folder/greenhouse"
hour=$((tick % (hours_per_episode + 1)))
reward=$(awk -v t="$temperature" 'BEGIN { print -(t - 20) ^ 2 }')

# The request id makes it safe to run a step again after a crash.
set -- "$store" --workdir "$folder/workdir" --obs "[$temperature]" --request-id "$tick"
[ "$hour" = 0 ] || set -- "$@" --reward "$reward"
[ "$hour" != "$hours_per_episode" ] || set -- "$@" --truncated
answer=$(slowloop act "$@")
echo "$answer"

heater=$(echo "$answer" | sed 's/^{"action": \([^,]*\),.*/\1/')
awk -v tick="$tick" -v t="$temperature" -v on="$heater" \
    'BEGIN { print tick + 1, on == "null" ? 15 : t + 3 * on - 0.2 * (t - 10) }' >"$folder/greenhouse.new"
mv "$folder/greenhouse.new" "$folder/greenhouse"

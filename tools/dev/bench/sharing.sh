#!/usr/bin/env bash
# Times Thimble when it has to share two cores: with more threads than that, and beside busy
# processes. Prints prefill and decode tokens a second, the median of five turns each.
# Usage: tools/dev/bench/sharing.sh MODEL [FLAGS...]
set -euo pipefail
export LC_ALL=C

if [[ $# -lt 1 ]]; then
  echo "usage: tools/dev/bench/sharing.sh MODEL [FLAGS...]" >&2
  exit 2
fi
thimble=$(dirname "${BASH_SOURCE[0]}")/../../../build/bin/thimble
flags=("$@")
cases=("1 0" "2 0" "4 0" "2 1" "2 2")
folder=$(mktemp -d)
trap 'jobs -p | xargs -r kill; rm -rf "$folder"' EXIT

measure() {
  local threads=$1 neighbours=$2 i
  for ((i = 0; i < neighbours; ++i)); do
    taskset -c 0,1 sh -c 'while :; do :; done' >/dev/null &
  done
  taskset -c 0,1 "$thimble" bench "${flags[@]}" -t "$threads" -p 256 -n 128 -r 1 --json |
    python3 -c 'import json, sys; r = json.load(sys.stdin); print(r["prefill_tps"], r["decode_tps"])'
  jobs -p | xargs -r kill
  wait
}

for _ in 1 2 3 4 5; do
  for case in "${cases[@]}"; do
    measure "${case% *}" "${case#* }" >>"$folder/$case"
  done
done
middle() { cut -d' ' -f"$2" "$folder/$1" | sort -g | sed -n 3p; }
echo "threads  busy neighbours  prefill  decode"
for case in "${cases[@]}"; do
  printf '%7d %16d %8.0f %7.1f\n' "${case% *}" "${case#* }" "$(middle "$case" 1)" "$(middle "$case" 2)"
done

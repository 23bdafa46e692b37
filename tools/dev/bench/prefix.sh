#!/usr/bin/env bash
# Times the first token of a short question about a document, cold and from a prefix file. Each time
# is a whole process, so it includes verifying the model, tokenizing, and validating every block.
# Usage: tools/dev/bench/prefix.sh MODEL DOCUMENT [FLAGS...]
set -euo pipefail
export LC_ALL=C

if [[ $# -lt 2 ]]; then
  echo "usage: tools/dev/bench/prefix.sh MODEL DOCUMENT [FLAGS...]" >&2
  exit 2
fi
thimble=$(dirname "${BASH_SOURCE[0]}")/../../../build/bin/thimble
common=("$1" --system-file "$2" "${@:3}")
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

seconds() {
  local start=$EPOCHREALTIME
  "$thimble" run "${common[@]}" -p "What is this text about?" -n 1 --temp 0 --json "$@" >&2
  awk "BEGIN { print $EPOCHREALTIME - $start }"
}

"$thimble" prefix build "${common[@]}" -o "$folder/prefix" >&2
cold=$(seconds)
hit=$(for _ in 1 2 3 4 5; do
  seconds --prefix-cache "$folder/prefix" --prefix-read-only
done | sort -g | sed -n 3p)
awk "BEGIN { printf \"cold %.2f s, from the file %.3f s (median of 5): %.0f times sooner\n\", $cold, $hit, $cold / $hit }"

#!/usr/bin/env bash
# Installs what is missing, builds the assistant image for a board and a model, and boots it.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

usage() {
  cat <<END
usage: firmware/run.sh BOARD MODEL [OPTION...]
  BOARD               one of: $(cd "$root/firmware/boards" && echo *)
  MODEL               as for the thimble command
  --system-file FILE  the system prompt, whose prefix file goes into the image
  -c, --ctx N         tokens of system prompt, question and answer; default 384
  --kv-quant SETTING  default auto
  -n, --max-tokens N  the longest answer; default 128
  -o, --output FILE   write the image there, and do not boot it
END
}

refuse() {
  echo "$1" >&2
  usage >&2
  exit 2
}

names=() output=""
system=$root/firmware/assistant/system.txt context=384 kv=auto max_tokens=128
while [[ $# -gt 0 ]]; do
  case $1 in
    -h | --help) usage && exit ;;
    --system-file) system=$(realpath -m -- "${2:-.}") ;;
    -c | --ctx) context=${2:-} ;;
    --kv-quant) kv=${2:-} ;;
    -n | --max-tokens) max_tokens=${2:-} ;;
    -o | --output) output=${2:-} ;;
    -*) refuse "There is no option $1." ;;
    *) names+=("$1") && shift && continue ;;
  esac
  [[ -n ${2:-} ]] || refuse "$1 needs a value."
  shift 2
done
[[ ${#names[@]} -eq 2 && -n ${names[1]} ]] || refuse "Give a board and a model."
board=${names[0]} model=${names[1]}
[[ -f $root/firmware/boards/$board/board.sh ]] || refuse "There is no board named $board."
if [[ -e $output ]] && ! [[ -f $output && (! -s $output || $(head -c 4 -- "$output" | tr -d '\0') == $'\x7fELF') ]]; then
  refuse "$output exists and is not an ELF image; remove it or choose another name."
fi
[[ ! -e $model ]] || model=$(realpath -- "$model")

preset="" packages=()
# shellcheck source=/dev/null
source "$root/firmware/boards/$board/board.sh"
"$root/tools/install-deps.sh" "${packages[@]}"

# Nothing but the image's own output goes to standard output, and nothing reads its input.
(
  cd "$root"
  if [[ -z ${THIMBLE_COMMAND:-} ]]; then
    cmake --preset release
    cmake --build build --target thimble_command -j "$(nproc)"
  fi
  cmake --preset "$preset" -DTHIMBLE_BOARD="$board" -DTHIMBLE_IMAGE_MODEL="$model" \
    -DTHIMBLE_COMMAND="${THIMBLE_COMMAND:-$root/build/bin/thimble}" \
    -DTHIMBLE_IMAGE_SYSTEM_FILE="$system" -DTHIMBLE_IMAGE_CONTEXT="$context" \
    -DTHIMBLE_IMAGE_KV="$kv" -DTHIMBLE_IMAGE_MAX_TOKENS="$max_tokens"
  if ! cmake --build --preset "$preset" -j "$(nproc)"; then
    echo "If the region RAM overflowed, lower --ctx or --kv-quant: see \`thimble plan\`."
    exit 1
  fi
) >&2 </dev/null

image=$root/build-$preset/bin/assistant.elf
if [[ -n $output ]]; then
  # By a rename, so that a failure leaves the old image whole.
  output=$(realpath -m -- "$output")
  partial=$(mktemp "$output.XXXXXX")
  trap 'rm -f -- "$partial"' EXIT
  cp --preserve=mode -- "$image" "$partial"
  mv -- "$partial" "$output"
else
  exec "$root/firmware/boot.sh" "$board" "$image"
fi

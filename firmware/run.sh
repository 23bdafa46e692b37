#!/usr/bin/env bash
# Installs what is missing, builds an image for a board, and boots it: the assistant for a model, or
# the manual for some documents.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

usage() {
  cat <<END
usage: firmware/run.sh BOARD MODEL [OPTION...]
       firmware/run.sh BOARD --documents PATH [OPTION...]
  BOARD               one of: $(cd "$root/firmware/boards" && echo *)
  MODEL               as for the thimble command. One with no chat format continues raw text
  --tokenizer FILE    the tokenizer, if MODEL is a llama2.c checkpoint
  --system-file FILE  the system prompt, whose prefix file goes into the image
  -c, --ctx N         tokens of prompt and answer; default 384, or 512 for raw text
  -b, --batch N       tokens evaluated together; default 32, or 4 for raw text
  --kv-quant SETTING  default auto
  -n, --max-tokens N  the longest answer; default 128, or no limit for raw text
  --step-work N       the most multiply-adds in one step, or 0 for no limit; default 4000000,
                      doubled until the model allows it
  --watchdog MS       the watchdog's timeout, or 0 for none; default 10000
  --flash SIZE        fail unless the code and the files fit this much flash, such as 64M
  --ram SIZE          fail unless the image fits this much RAM, such as 512K
  -o, --output FILE   write the image there, and do not boot it
With documents there is no MODEL, and the image quotes them:
  --documents PATH    a file or a folder, and may be repeated; or an index that has no reranker
  --flash SIZE        the index is made to fit it; default 16M
  -c, --ctx N         tokens of a question; default the most that fit --ram, or else 512K
  -b, --batch N       default 8
  --embedder MODEL, --strictness N, --no-answer TEXT
                      as for thimble search
END
}

refuse() {
  echo "$1" >&2
  usage >&2
  exit 2
}

names=() output=""
system=$root/firmware/assistant/system.txt kv=auto
# CMake gives an empty setting its default.
documents="" embedder="" strictness="" no_answer=""
for_model="" for_documents="" # an option that was given, and that only that kind of image has
tokenizer="" context="" batch="" max_tokens="" step_work="" watchdog="" flash="" ram=""
while [[ $# -gt 0 ]]; do
  case $1 in
    --system-file | --kv-quant | -n | --max-tokens | --tokenizer | --step-work) for_model=$1 ;;
    --embedder | --strictness | --no-answer) for_documents=$1 ;;
  esac
  case $1 in
    -h | --help) usage && exit ;;
    --tokenizer) tokenizer=$(realpath -m -- "${2:-.}") ;;
    --system-file) system=$(realpath -m -- "${2:-.}") ;;
    -c | --ctx) context=${2:-} ;;
    -b | --batch) batch=${2:-} ;;
    --kv-quant) kv=${2:-} ;;
    -n | --max-tokens) max_tokens=${2:-} ;;
    --step-work) step_work=${2:-} ;;
    --watchdog) watchdog=${2:-} ;;
    --flash) flash=${2:-} ;;
    --ram) ram=${2:-} ;;
    --documents) documents+=${documents:+;}$(realpath -ms -- "${2:-.}") ;;
    --embedder) embedder=${2:-} ;;
    --strictness) strictness=${2:-} ;;
    --no-answer) no_answer=${2:-} ;;
    -o | --output) output=${2:-} ;;
    -*) refuse "There is no option $1." ;;
    *) names+=("$1") && shift && continue ;;
  esac
  [[ -n ${2:-} ]] || refuse "$1 needs a value."
  shift 2
done
if [[ -n $documents ]]; then
  [[ ${#names[@]} -eq 1 ]] || refuse "With --documents, give a board and no model."
  [[ -z $for_model ]] || refuse "$for_model is for a model, and not for --documents."
  kind=manual
else
  [[ ${#names[@]} -eq 2 && -n ${names[1]} ]] || refuse "Give a board and a model."
  [[ -z $for_documents ]] || refuse "$for_documents needs --documents."
  kind=assistant
fi
board=${names[0]} model=${names[1]:-}
[[ -f $root/firmware/boards/$board/board.sh ]] || refuse "There is no board named $board."
if [[ -e $output ]] && ! [[ -f $output && (! -s $output || $(head -c 4 -- "$output" | tr -d '\0') == $'\x7fELF') ]]; then
  refuse "$output exists and is not an ELF image; remove it or choose another name."
fi
[[ ! -e $model ]] || model=$(realpath -- "$model")
[[ ! -e $embedder ]] || embedder=$(realpath -- "$embedder")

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
    -DTHIMBLE_IMAGE_KV="$kv" -DTHIMBLE_IMAGE_MAX_TOKENS="$max_tokens" \
    -DTHIMBLE_IMAGE_BATCH="$batch" -DTHIMBLE_IMAGE_WATCHDOG_MS="$watchdog" \
    -DTHIMBLE_IMAGE_DOCUMENTS="$documents" -DTHIMBLE_IMAGE_EMBEDDER="$embedder" \
    -DTHIMBLE_IMAGE_STRICTNESS="$strictness" -DTHIMBLE_IMAGE_NO_ANSWER="$no_answer" \
    -DTHIMBLE_IMAGE_TOKENIZER="$tokenizer" -DTHIMBLE_IMAGE_STEP_WORK="$step_work" \
    -DTHIMBLE_IMAGE_FLASH="$flash" -DTHIMBLE_IMAGE_RAM="$ram"
  cmake --build --preset "$preset" -j "$(nproc)" || exit 1
) >&2 </dev/null

image=$root/build-$preset/bin/$kind.elf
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

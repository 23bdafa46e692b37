# shellcheck shell=bash
# What the test scripts share. They source this from the root of the project.

jobs=$(nproc)

# stage NAME COMMAND...: runs the command, and prints how long it took. Under .ci/run several stages
# run at once, so their processor time says more than the time that passed.
stage() {
  local TIMEFORMAT="== $1: %0R s, with %0U + %0S s of processor time"
  time "${@:2}"
}

# configure PRESET [OPTION...]
configure() {
  # Another compiler has other warnings, which should not stop a user from running the tests.
  local werror=${CI:+ON}
  cmake --preset "$@" -DTHIMBLE_WERROR="${werror:-OFF}"
}

# build PRESET [TARGET...]
build() {
  cmake --build --preset "$1" -j "$jobs" ${2:+--target "${@:2}"}
}

# Takes the arguments of `pip install`. Two scripts may call it at once.
pip_install() {
  tools/install-deps.sh python3-venv
  mkdir -p build
  (
    flock 8
    [[ -x build/venv/bin/pip ]] || python3 -m venv build/venv
    build/venv/bin/pip install --quiet --no-compile "$@"
  ) 8>build/venv.lock
}

# fuzz PRESET SECONDS: runs each fuzz target of that build for so long.
fuzz() {
  local source name corpus
  for source in tests/fuzz/*_fuzz.cpp; do
    name=$(basename "$source" .cpp)
    corpus=build-$1/corpus/$name
    mkdir -p "$corpus"
    THIMBLE_FUZZ_SEEDS=$corpus "build-$1/bin/$name" -max_total_time="$2" -timeout=60 -verbosity=0 \
      -print_funcs=0 -print_final_stats=1 -artifact_prefix="build-$1/" "${@:3}" "$corpus"
  done
}

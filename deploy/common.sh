# Shared by the shell scripts: where things live, and how to talk to the user.
# shellcheck shell=bash disable=SC2034

ROOT=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd -P)
readonly ROOT
readonly DEPS=$ROOT/.deps
readonly LLAMA=$DEPS/llama
readonly LLAMA_1=$DEPS/llama-1
readonly VENV=$DEPS/venv

say() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
}

die() {
    say "$@"
    exit 1
}

have() {
    command -v "$1" >/dev/null
}

# Prints the LD_LIBRARY_PATH that a program of llama.cpp needs. Those from pip or `cmake --install` have no run path.
library_path_for() {
    local folder
    folder=$(dirname -- "$(realpath -- "$1")")
    if [[ $(ldd "$1" 2>/dev/null) == *"=> not found"* ]]; then
        echo "${folder%/*}/lib:${folder%/*}/lib64:$folder${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
    else
        echo "${LD_LIBRARY_PATH:-}"
    fi
}

# Runs a command and shows its output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) && return
    printf '%s\n' "$output" >&2
    return 1
}

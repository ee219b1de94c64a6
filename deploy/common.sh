# Shared by the shell scripts: where things live, and how to talk to the user.
# shellcheck shell=bash disable=SC2034

ROOT=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd -P)
readonly ROOT
readonly DEPS=$ROOT/.deps
readonly LLAMA=$DEPS/llama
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

# Runs a command and shows its output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) && return
    printf '%s\n' "$output" >&2
    return 1
}

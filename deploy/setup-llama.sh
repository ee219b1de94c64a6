# The part of deploy/setup that chooses a llama.cpp. Whichever it is, it ends up in one layout:
#
#   .deps/llama/bin   its programs
#   .deps/llama/lib   its shared ggml libraries
#   .deps/include     links to its headers alone, so that a prefix's OpenSSL or zstd cannot shadow the system's
#
# .deps/llama is either conda-forge's install or a folder of two links into the user's.
# shellcheck shell=bash

readonly LLAMA_VERSION=9222
readonly LLAMA_HEADERS=(ggml.h ggml-alloc.h ggml-backend.h ggml-cpu.h ggml-opt.h gguf.h llama.h)
readonly LLAMA_PROGRAMS=(llama-completion llama-cli llama-server llama-bench)
# conda-forge's install waits here while the user's is in use, to spare a second download.
readonly PARKED_LLAMA=$DEPS/llama-parked
readonly HEADERS_ONLY_LLAMA=$DEPS/llama-headers
readonly SHARED_BUILD_ADVICE="build llama.cpp with -DBUILD_SHARED_LIBS=ON"

# Prints the real path of a llama.cpp program in the first of the given folders that has one. The one `llama` program of
# 1.0 comes last, because other projects use that name too.
find_program() {
    local folder name candidates=() candidate
    for folder; do
        for name in "${LLAMA_PROGRAMS[@]}"; do
            candidates+=("$folder/$name")
        done
    done
    for candidate in "${candidates[@]}" "${@/%//llama}"; do
        if [[ -f $candidate && -x $candidate ]]; then
            realpath -- "$candidate"
            return
        fi
    done
    return 1
}

find_program_on_path() {
    local folders
    IFS=: read -ra folders <<<"$PATH"
    find_program "${folders[@]}"
}

# Prints the folder from which a program loads ggml. Asking the loader covers lib, lib64, multiarch and build trees.
find_ggml() {
    local program=$1 library
    library=$(LD_LIBRARY_PATH=$(library_path_for "$program") ldd "$program" 2>/dev/null |
        sed -n 's/^\s*libggml-base\.so\S* => //p; s/^\s*libllama\S* => \(not found\)/\1/p' |
        sed 's/ (0x.*//' | tail -n 1)
    case $library in
    "") say "$program has no shared libggml, so it cannot load a plugin: $SHARED_BUILD_ADVICE" ;;
    "not found") say "$program cannot find its libraries: add their folder to LD_LIBRARY_PATH" ;;
    *) realpath -- "${library%/*}" && return ;;
    esac
    return 1
}

find_conda() {
    type -P micromamba || type -P mamba || type -P conda
}

conda_install() {
    local prefix=$1 conda
    shift
    conda=$(find_conda) || die "llama.cpp and its headers are needed. Either install micromamba, mamba or conda," \
        "or $SHARED_BUILD_ADVICE (tag b$LLAMA_VERSION is the tested one) and set LLAMA_PREFIX to its build folder."
    say "installing conda-forge's llama.cpp $LLAMA_VERSION into $prefix"
    rm -rf -- "$prefix"
    if ! quietly "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
        "$@" "llama.cpp=$LLAMA_VERSION"; then
        rm -rf -- "$prefix"
        die "${conda##*/} could not install llama.cpp $LLAMA_VERSION; set LLAMA_PREFIX to use one of your own"
    fi
}

use_conda_llama() {
    if [[ ! -d $LLAMA/conda-meta && -d $PARKED_LLAMA ]]; then
        rm -rf -- "$LLAMA"
        mv -- "$PARKED_LLAMA" "$LLAMA"
    fi
    compgen -G "$LLAMA/conda-meta/llama.cpp-$LLAMA_VERSION-*.json" >/dev/null || conda_install "$LLAMA"
}

use_llama() {
    local programs=${1%/*} libraries=$2
    if [[ $programs -ef $LLAMA/bin ]] && [[ -d $LLAMA/conda-meta || $libraries -ef $LLAMA/lib ]]; then
        return
    fi
    say "using the llama.cpp in $programs"
    if [[ $(library_path_for "$1") != "${LD_LIBRARY_PATH:-}" ]]; then
        say "to run its programs yourself, add $libraries to LD_LIBRARY_PATH"
    fi
    if [[ -d $LLAMA/conda-meta && ! -L $LLAMA ]]; then
        rm -rf -- "$PARKED_LLAMA"
        mv -- "$LLAMA" "$PARKED_LLAMA"
    fi
    rm -rf -- "$LLAMA"
    mkdir -- "$LLAMA"
    ln -s -- "$programs" "$LLAMA/bin"
    ln -s -- "$libraries" "$LLAMA/lib"
}

# An explicit LLAMA_PREFIX is obeyed or refused. One that was merely found gives way to conda-forge's.
choose_llama() {
    local program libraries
    if [[ -n ${LLAMA_PREFIX:-} ]]; then
        program=$(find_program "$LLAMA_PREFIX"{/bin,,/build/bin}) ||
            die "LLAMA_PREFIX is $LLAMA_PREFIX, which holds none of: ${LLAMA_PROGRAMS[*]} llama"
        libraries=$(find_ggml "$program") || exit 1
    elif ! program=$(find_program_on_path || find_program "$LLAMA/bin") || ! libraries=$(find_ggml "$program"); then
        use_conda_llama
        return
    fi
    use_llama "$program" "$libraries"
}

# The tests need this very build, with its examples and its Vulkan and BLAS backends.
choose_tested_llama() {
    [[ -d $LLAMA/conda-meta || -d $PARKED_LLAMA ]] || find_conda >/dev/null ||
        die "the tests need conda-forge's llama.cpp $LLAMA_VERSION: install micromamba, mamba or conda"
    if [[ -n ${LLAMA_PREFIX:-} && ! $LLAMA_PREFIX -ef $LLAMA || -L $LLAMA/bin ]]; then
        say "the tests use conda-forge's llama.cpp $LLAMA_VERSION, and not yours"
    fi
    use_conda_llama
}

# Prints the path of every header, one a line, or fails if the given folders lack one.
find_headers() {
    local header folder
    for header in "${LLAMA_HEADERS[@]}"; do
        for folder; do
            if [[ -f $folder/$header ]]; then
                realpath -- "$folder/$header"
                continue 2
            fi
        done
        return 1
    done
}

link_headers() {
    local prefix sources headers header
    prefix=$(realpath -- "$LLAMA/bin/..")
    sources=$(sed -n 's/^CMAKE_HOME_DIRECTORY:INTERNAL=//p' "$prefix/CMakeCache.txt" 2>/dev/null) || sources=$prefix/..
    if ! headers=$(find_headers "$prefix/include" "$LLAMA/lib/../include" "$sources"/{,ggml/}include \
        "$prefix"/../{,ggml/}include) && ! headers=$(find_headers "$HEADERS_ONLY_LLAMA/include"); then
        say "this llama.cpp comes without headers"
        conda_install "$HEADERS_ONLY_LLAMA" --no-deps
        headers=$(find_headers "$HEADERS_ONLY_LLAMA/include") || die "conda-forge's llama.cpp has no headers either"
    fi

    [[ ! -L $DEPS/include ]] || rm -- "$DEPS/include"
    mkdir -p -- "$DEPS/include"
    while read -r header; do
        [[ $(readlink -- "$DEPS/include/${header##*/}") == "$header" ]] || ln -sf -- "$header" "$DEPS/include/"
    done <<<"$headers"
}

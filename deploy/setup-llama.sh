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

# Prints the real path of a llama.cpp program in the first of the given folders that has one.
find_program() {
    local folder name
    for folder; do
        for name in "${LLAMA_PROGRAMS[@]}"; do
            if [[ -f $folder/$name && -x $folder/$name ]]; then
                realpath -- "$folder/$name"
                return
            fi
        done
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
    library=$(ldd "$program" 2>/dev/null | sed -n 's/^\s*libggml-base\.so\S* => //p' | sed 's/ (0x.*//')
    case $library in
    "") say "$program has no shared libggml, so it cannot load a plugin: $SHARED_BUILD_ADVICE" ;;
    "not found") say "$program cannot find its libggml: add the library's folder to LD_LIBRARY_PATH" ;;
    *) realpath -- "${library%/*}" && return ;;
    esac
    return 1
}

is_tested_version() {
    local program=$1
    # conda-forge's programs all report version 1, so look at its package record first.
    compgen -G "${program%/*/*}/conda-meta/llama.cpp-$LLAMA_VERSION-*.json" >/dev/null ||
        [[ $("$program" --version 2>&1) == *"version: $LLAMA_VERSION "* ]]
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
    if [[ ! -d $LLAMA/conda-meta ]] || ! is_tested_version "$LLAMA/bin/llama-cli"; then
        conda_install "$LLAMA"
    fi
}

use_llama() {
    local programs=${1%/*} libraries=$2
    if [[ $programs -ef $LLAMA/bin ]] && [[ -d $LLAMA/conda-meta || $libraries -ef $LLAMA/lib ]]; then
        return
    fi
    say "using the llama.cpp in $programs"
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
    local for_tests=$1 program libraries
    if [[ -n ${LLAMA_PREFIX:-} ]]; then
        program=$(find_program "$LLAMA_PREFIX"{/bin,,/build/bin}) ||
            die "LLAMA_PREFIX is $LLAMA_PREFIX, which holds none of: ${LLAMA_PROGRAMS[*]}"
        libraries=$(find_ggml "$program") || exit 1
    elif ! program=$(find_program_on_path || find_program "$LLAMA/bin") || ! libraries=$(find_ggml "$program"); then
        use_conda_llama
        return
    fi

    if $for_tests && ! is_tested_version "$program"; then
        say "the tests are written against llama.cpp $LLAMA_VERSION, and $program is another version"
        if [[ -n ${LLAMA_PREFIX:-} ]]; then
            say "keeping it, because LLAMA_PREFIX asks for it"
        elif [[ -d $PARKED_LLAMA || -d $LLAMA/conda-meta ]] || find_conda >/dev/null; then
            say "using conda-forge's instead"
            use_conda_llama
            return
        else
            say "keeping it, because there is no micromamba, mamba or conda to install $LLAMA_VERSION with"
        fi
    fi
    use_llama "$program" "$libraries"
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

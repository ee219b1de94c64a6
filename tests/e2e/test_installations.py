"""The ways in which llama.cpp gets installed and loaded."""

import re
import shutil
import subprocess

import pytest

from tests.cluster import INSTALLED, LLAMA, LLAMA_1, PYTHON_1, hosting, rpc
from tests.e2e import llama

GENERATE = """
import os, sys, llama_cpp
model = llama_cpp.Llama(sys.argv[1], n_gpu_layers=int(sys.argv[2]), n_threads=1, n_threads_batch=1, verbose=False)
print(model(sys.argv[3], max_tokens=12, temperature=0)["choices"][0]["text"], flush=True)
"""
FORK = """
if os.fork() == 0:
    model("again", max_tokens=1)
    os._exit(0)
print("the child ended with", os.waitstatus_to_exitcode(os.wait()[1]))
print(len(model("again", max_tokens=3, temperature=0)["choices"][0]["text"]) > 0)
"""


def python(cluster, model, workers, layers=-1, more=""):
    command = (PYTHON_1, "-c", GENERATE + more, model, layers, llama.PROMPT)
    if not workers:
        return cluster.start(*command).succeed()
    return cluster.start(INSTALLED / "bin/tensorwire", "run", *command, env={"TENSORWIRE_RPC": rpc(workers)}).succeed()


def test_llama_cpp_python_uses_the_workers(cluster, model):
    client = python(cluster, model("DENSE"), cluster.workers(2))
    assert client.output == python(cluster, model("DENSE"), ()).output and "warning" not in client.log
    assert [counts["runs"] >= 12 for counts in client.counts()] == [True, True]


def test_llama_cpp_python_is_told_that_its_default_uses_none(cluster, model):
    client = python(cluster, model("DENSE"), cluster.workers(1), layers=0)
    assert len(re.findall(r"warning: no worker is used, .* n_gpu_layers=-1", client.log)) == 1


def test_a_forked_child_of_python_gets_a_named_error(cluster, model):
    client = python(cluster, model("DENSE"), cluster.workers(1), more=FORK)
    assert client.output.endswith("the child ended with 78\nTrue\n")
    assert "error: a forked child cannot use its parent's workers" in client.log


def compile_c(output, source, *options):
    output.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cc", "-x", "c", "-", "-x", "none", "-o", output, *options], input=source, text=True, check=True)
    return output


def test_a_program_keeps_its_own_newer_openssl(cluster):
    """Its libcrypto is a library's dependency, found by a RUNPATH, and has a function that the system's lacks."""
    folder, shared = cluster.folder / "own", ("-shared", "-fPIC", "-Wl,--enable-new-dtags,-rpath,$ORIGIN")
    crypto = compile_c(
        folder / "libcrypto.so.3", "int newer(void) { return 42; }", *shared, "-Wl,-soname,libcrypto.so.3"
    )
    common = compile_c(folder / "libcommon.so", "int newer(void); int run(void) { return newer(); }", *shared, crypto)
    program = compile_c(folder / "program", "int run(void); int main(void) { return run(); }", common)
    assert cluster.client(program).wait() == 42


def test_the_preloaded_library_needs_only_libc():
    dynamic = subprocess.check_output(["readelf", "--dynamic", INSTALLED / "lib/libtensorwire.so"], text=True)
    needed = set(re.findall(r"Shared library: \[(.*?)\.so", dynamic))
    assert "libc" in needed and not {name for name in needed - {"libc", "libdl", "libm"} if not name.startswith("ld-")}


def test_a_binding_with_a_private_ggml_is_told_what_works(cluster):
    source = 'const char *assertion = "GGML_ASSERT(n_backends <= GGML_SCHED_MAX_BACKENDS) failed";'
    private = compile_c(cluster.folder / "private/binding.so", source, "-shared", "-fPIC")
    env = {"TENSORWIRE_RPC": "127.0.0.1:9"}
    client = cluster.client(PYTHON_1, "-c", f"import ctypes; ctypes.CDLL('{private}')", env=env).succeed()
    assert re.search(r"were not used: \S+/binding.so has a ggml of its own .* -DBUILD_SHARED_LIBS=ON", client.log)
    assert cluster.client(PYTHON_1, "-c", "pass", env=env).succeed().log == ""


# libggml as a distribution builds it: no backend is linked in, and they are looked for in a folder of their own.
DISTRIBUTED_GGML = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
static void *real(const char *name) { return dlsym(dlopen(REAL, RTLD_NOW), name); }
static int is_loaded;
void ggml_backend_load_all_from_path(const char *folder) { is_loaded |= !folder; }
void ggml_backend_load_all(void) { is_loaded = 1; }
void *ggml_backend_reg_by_name(const char *name) {
    return is_loaded ? ((void *(*)(const char *))real("ggml_backend_reg_by_name"))(name) : 0;
}
size_t ggml_backend_dev_count(void) { return is_loaded ? ((size_t (*)(void))real("ggml_backend_dev_count"))() : 0; }
"""


@pytest.mark.parametrize("library", ["lib/x86_64-linux-gnu/ggml/libggml.so.7", "lib/libllama.so.0"])
def test_a_worker_finds_a_distributions_ggml_and_its_backends(cluster, model, library):
    prefix, real = cluster.folder / "usr [1]", LLAMA / "lib/libggml.so.0"
    linking = ("-Wl,--no-as-needed,--allow-shlib-undefined,--disable-new-dtags", f"-Wl,-rpath,{real.parent}", real)
    compile_c(prefix / library, DISTRIBUTED_GGML, f'-DREAL="{real}"', "-shared", "-fPIC", *linking)
    llama.assert_same(cluster, model("DENSE"), [cluster.worker(*hosting(prefix))])


def test_a_worker_hosts_a_ggml_that_has_no_run_path(cluster, model):
    prefix = cluster.folder / "moved"
    shutil.copytree(LLAMA_1 / "lib", prefix / "lib", ignore=lambda _, names: [n for n in names if "libggml" not in n])
    llama.assert_same(cluster, model("DENSE"), [cluster.worker(*hosting(prefix))], llama=LLAMA_1)

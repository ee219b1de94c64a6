"""What people type: paths with a tilde, traces of several processes, and the flags and programs of each llama.cpp."""

import json
import shutil
import signal

import pytest

from tests.cluster import BUILD, LLAMA, free_port, wait_for
from tests.e2e import llama


def tensorwire(cluster, *words, env=None):
    return cluster.start(BUILD / "bin/tensorwire", *words, env=env)


@pytest.fixture
def home(cluster):
    folder = cluster.environment["HOME"] = cluster.folder / "my home"
    folder.mkdir()
    return folder


def echoing(cluster, name):
    """A program that prints its arguments."""
    path = cluster.folder / name
    path.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    path.chmod(0o755)
    return path


# ---- Paths


def test_a_tilde_means_home_wherever_no_shell_has_expanded_it(cluster, home, matrices):
    (home / "models").mkdir()
    (home / "llama").symlink_to(LLAMA)
    tensorwire(cluster, "keygen", "~/key").succeed()
    worker = cluster.worker("--key-file=~/key", "--cache-dir=~/kept", "--models=~/models", "--ggml=~/llama")
    (home / "workers.txt").write_text(worker.address)
    (home / "spares.txt").write_text(f"127.0.0.1:{free_port()}")
    variables = {"RPC": "@~/workers.txt", "SPARES": "@~/spares.txt", "KEY_FILE": "~/key", "TRACE": "~/trace.json"}
    env = {f"TENSORWIRE_{name}": value for name, value in variables.items()}
    llama.workload(cluster, matrices, [], env=env).succeed()
    assert json.loads((home / "trace.json").read_text()) and (home / "kept").is_dir()

    shown = tensorwire(cluster, "status", "--rpc=@~/workers.txt", "--key-file=~/key").succeed()
    assert worker.address in shown.output
    for flag in ("--rpc", "-rpc"):
        program = cluster.client(echoing(cluster, "llama-bench"), flag, "@~/workers.txt").succeed()
        assert program.output.split() == [flag, worker.address]
    assert not (cluster.folder / "~").exists()


def test_a_plan_finds_its_model_and_llama_cpp_from_home(cluster, home, model):
    (home / "llama").symlink_to(LLAMA)
    shutil.copy(model("DENSE", layers=2), home / "model.gguf")
    words = ("plan", "--model=~/model.gguf", "--rpc", cluster.worker().address, "--workers-only", "-c", 256)
    assert "2 layers" in tensorwire(cluster, *words, env={"LLAMA_PREFIX": "~/llama"}).succeed().output


def test_a_missing_list_is_named_as_it_was_looked_for(cluster, home):
    process = tensorwire(cluster, "status", "--rpc", "@~/workers.txt")
    assert process.wait() == 2 and f"{home}/workers.txt: No such file" in process.log


# ---- Traces


def computations(trace):
    return sum(event["name"] == "compute" for event in json.loads(trace.read_text()))


def test_processes_that_share_a_trace_each_write_their_own_which_outlives_a_kill(cluster, matrices):
    worker, trace = cluster.worker(), cluster.folder / "trace.json"
    env = {"TENSORWIRE_TRACE": trace}
    first = llama.workload(cluster, matrices, [worker], rounds=10**9, env=env)
    wait_for(lambda: first.output, "the first round")
    first.popen.send_signal(signal.SIGSTOP)
    second = llama.workload(cluster, matrices, [worker], env=env).succeed()
    first.popen.kill()
    first.wait()
    assert computations(trace) and computations(cluster.folder / f"trace.{second.pid}.json")

    llama.workload(cluster, matrices, [worker], rounds=1, env=env).succeed()
    assert computations(trace) == 1 and len(list(cluster.folder.glob("trace*"))) == 2


def test_each_model_of_a_router_has_a_trace(cluster, model):
    worker, models, port = cluster.worker(), cluster.folder / "models", free_port()
    models.mkdir()
    for name in ("one", "two"):
        shutil.copy(model("DENSE", layers=2), models / f"{name}.gguf")
    options = ("--models-dir", models, "--models-max", 1, "--port", port, "--rpc", worker.address, "-t", 1, "-c", 256)
    server = llama.Server.__new__(llama.Server)
    server.url = f"http://127.0.0.1:{port}"
    server.process = cluster.client(LLAMA / "bin/llama-server", *options, env={"TENSORWIRE_TRACE": "trace.json"})
    try:
        for name in ("one", "two"):
            assert len(server.ready().complete("Hello", 2, model=name)) == 2
    finally:
        server.process.stop(signal.SIGINT)
    assert computations(cluster.folder / "trace.json") == 0
    assert [computations(trace) > 0 for trace in cluster.folder.glob("trace.*.json")] == [True, True]

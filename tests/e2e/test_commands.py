"""The two commands as a user meets them."""

import shutil
import signal

import pytest

from tests.cluster import INSTALLED, wait_for
from tests.e2e import llama


def test_run_passes_arguments_and_exit_status_through(cluster):
    process = cluster.client(
        "sh", "-c", 'printf "%s|" "$@"; ls / >/dev/null; exit 7', "sh", "a b", "--help", env={"TENSORWIRE_RPC": "?"}
    )
    assert (process.wait(), process.output, process.log) == (7, "a b|--help|", "")


def test_run_passes_signals_through(cluster):
    process = cluster.client("sh", "-c", "trap 'exit 42' TERM; echo ready; while :; do sleep 0.05; done")
    wait_for(lambda: process.output, "the trap")
    assert process.stop() == 42
    assert cluster.client("sh", "-c", "kill -USR1 $$").wait() == -signal.SIGUSR1


def test_run_refuses_a_program_with_its_own_ggml(cluster):
    program = shutil.copy("/bin/true", cluster.folder)
    with open(program, "ab") as file:
        file.write(b"GGML_SCHED_DEBUG\0")
    process = cluster.client(program)
    assert process.wait() == 78 and "has ggml linked statically" in process.log


@llama.both_releases
def test_an_installation_works_from_a_path_with_a_space(cluster, model):
    for part in ["bin", "lib"]:
        shutil.copytree(INSTALLED / part, cluster.folder / "my tools" / part)
    tools = cluster.folder / "my tools/bin"
    address = cluster.start(tools / "rpc-worker", "-H", "127.0.0.1", "-p", 0).wait_for_log(r"listening on (\S+)\n")[1]
    command = (cluster.llama / "bin/llama-completion", "-m", model("DENSE"), "--rpc", address, "-p", "Hi", "-n", 2)
    assert cluster.start(tools / "tensorwire", "run", *command).succeed().counts()[0]["runs"] > 0


@pytest.mark.parametrize(
    ("command", "env", "status", "message"),
    [
        ("tensorwire walk", {}, 2, "there is no command walk"),
        ("tensorwire llama-cli", {}, 2, "use tensorwire run llama-cli"),
        ("tensorwire status gpu-box", {}, 2, "workers are named with --rpc"),
        ("tensorwire drain", {}, 2, "name one worker"),
        ("tensorwire drain 127.0.0.1:1,127.0.0.1:2", {}, 2, "name one worker"),
        ("tensorwire drain 127.0.0.1:1 127.0.0.1:2", {}, 2, "127.0.0.1:2 is one argument too many"),
        ("tensorwire drain --json 127.0.0.1:1", {}, 2, "--json is not an option here"),
        ("tensorwire health server", {}, 2, "'server' is not a process id"),
        ("tensorwire health 2147483647", {}, 69, "is not one of this user's Tensorwire clients"),
        ("tensorwire run", {}, 2, "name a program to run"),
        ("tensorwire run --rpc x:1 llama-cli", {}, 2, "before the program come only"),
        ("tensorwire run no-such-program", {}, 127, "cannot find no-such-program"),
        ("tensorwire run true", {"TENSORWIRE_TIMEOUT": "soon"}, 78, "TENSORWIRE_TIMEOUT is 'soon'"),
        ("tensorwire run true", {"TENSORWIRE_LOG": "loud"}, 78, "use error, warn, info or debug"),
        ("tensorwire run true", {"TENSORWIRE_ACTIVATIONS": "q4"}, 78, "use f32, f16 or q8_0"),
        ("rpc-worker --port 70000", {}, 2, "--port takes a number from 0 to 65535"),
        ("rpc-worker --memory 4096", {}, 2, "with its unit"),
        ("rpc-worker --frobnicate", {}, 2, "--frobnicate is not an option"),
        ("rpc-worker -H 127.0.0.1 -p 0 -d CUDA7", {}, 1, "there is no device 'CUDA7'; this machine has"),
        ("rpc-worker -H 127.0.0.1 -p 0 --ggml /dev", {}, 1, "there is no libggml.so under /dev"),
    ],
)
def test_mistakes_are_named(cluster, command, env, status, message):
    program, *words = command.split()
    process = cluster.start(INSTALLED / "bin" / program, *words, env=env)
    assert process.wait() == status and message in process.log


def test_a_port_in_use(cluster):
    port = cluster.worker().port
    second = cluster.start_worker("--host", "127.0.0.1", "--port", port)
    assert second.wait() == 1 and f"cannot listen on 127.0.0.1:{port}: Address already in use" in second.log

"""The CUDA engine's host code and kernels, run on the CPU by tests/emulation under the sanitizers."""

import re
import shutil

import pytest

from tests.cluster import BUILD, LLAMA
from tests.e2e import llama
from tests.e2e.fake_gpus import Installation

MODULE = "tests/emulation/libemulated-gpu.so"
SLOWEST = 800
SETUPS = {
    "32_forwards": {"EMULATED_LANES": 32},
    "32_backwards": {"EMULATED_LANES": 32, "EMULATED_REVERSE": 1, "EMULATED_UNIFIED": 1},
    "64_forwards": {"EMULATED_LANES": 64, "EMULATED_UNIFIED": 1},
    "64_backwards": {"EMULATED_LANES": 64, "EMULATED_REVERSE": 1},
}

pytestmark = pytest.mark.skipif(not (BUILD / MODULE).exists(), reason="only the sanitizers preset on x86-64 emulates")


@pytest.fixture
def emulated(cluster):
    return Installation(cluster, MODULE, ["cuda"])


def run(emulated, program, *arguments, env):
    copy = shutil.copy(BUILD / "lib/tensorwire" / program, emulated.modules)
    process = emulated.cluster.start(copy, *arguments, env={"TW_DEVICE": "native:CUDA0", **env}, llama=LLAMA)
    return process.succeed(SLOWEST).output


@pytest.mark.parametrize("setup", SETUPS)
def test_conformance(emulated, setup):
    output = run(emulated, "tw-device-test", env=SETUPS[setup])
    assert re.search(rf"(\d+) of \1 on emulated; sm_80, {setup[:2]} lanes passed", output)


@pytest.mark.parametrize("setup", ["32_forwards", "64_backwards"])
def test_unusual_nodes(emulated, setup):
    run(emulated, "tw-kernels-test", env=SETUPS[setup] | {"TW_MUTANTS": 40})


def test_the_workers_engine_survives_any_failing_call(emulated):
    run(emulated, "tw-gpu-test", env={"EMULATED_GPUS": 2})


def test_a_worker_runs_a_model_on_two_gpus_that_copy_peer_to_peer(cluster, emulated, model):
    path, options = model("DENSE", weight_type="Q8_0", layers=2), ("-fa", "on", "-ub", 12)
    worker = emulated.worker(env={"EMULATED_GPUS": 2, "EMULATED_LOG": 1})
    assert re.findall(r"offering (\S+)", worker.log) == ["native:CUDA0", "native:CUDA1"]
    actual = llama.logits(cluster, path, [worker], *options, "-ts", "1,2")
    expected = llama.logits(cluster, path, [cluster.worker("--device", "native:CPU")], *options)
    assert actual.devices == {"RPC0", "RPC1"} and actual.error_against(expected) < 2e-3
    assert "cudaMemcpyPeerAsync" in worker.log and "on the CPU instead" not in worker.log


def test_a_worker_replays_its_graph_for_each_token(cluster, emulated, model):
    worker = emulated.worker(env={"EMULATED_LOG": 1})

    def count(tokens):
        start = len(worker.log)
        path = model("DENSE", weight_type="Q8_0", layers=1)
        llama.start(cluster, "llama-bench", path, [worker], "-p", 0, "-n", tokens, "-r", 1, "-fa", 1).succeed()
        return [worker.log[start:].count(call) for call in ["cudaLaunchKernel", "cudaMalloc", "cudaGraphLaunch"]]

    few, many = count(2), count(7)
    assert few[0] > 0 and many == [few[0], few[1], few[2] + 5]


def test_the_workers_benchmark_runs(emulated):
    output = run(emulated, "tw-gpu-bench", "time-tiny", "cuda", env={})
    assert len(re.findall(r"\d+% of the bandwidth", output)) == 24 and output.count("TFLOP/s") == 21

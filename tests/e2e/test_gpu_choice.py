"""Which engine gets a GPU, and the self-test that a native one must pass. All GPUs here are fakes."""

import json
import os
import re
import signal
from pathlib import Path

import pytest

from tests.cluster import LLAMA, mock, seeing, wait_for
from tests.e2e.fake_gpus import FIRST, SECOND, fake
from tests.e2e.wire import Session

NO_DRIVER = "engine is unavailable: there is no fake driver"


def offered(worker):
    return re.findall(r"offering (\S+)", worker.log)


def self_tested(worker):
    return re.findall(r"testing (\S+) .* before its first use", worker.log)


def defaults(gpus, env):
    listing = gpus.start("--list-devices", env=env).succeed().output
    return re.findall(r"^(\S+) .*\[default\]$", listing, re.MULTILINE)


def refusal(gpus, *options, env=None):
    worker = gpus.start(*options, env=env)
    assert worker.wait() == 1
    return worker.log


def results_file(cluster):
    return cluster.folder / "cache/tensorwire/self-tests.json"


# ---- Modules


def test_without_drivers_only_the_listing_mentions_them(gpus):
    (gpus.modules / "engine-native-hip.so").unlink()
    listing = gpus.start("--list-devices").succeed().output
    assert f"the native CUDA {NO_DRIVER}\n" in listing and f"the native Vulkan {NO_DRIVER}\n" in listing
    assert "the native HIP engine is unavailable: this rpc-worker was built without it" in listing
    for options, device in [((), "native:CPU"), (("-d", "ggml:CPU"), "ggml:CPU")]:
        worker = gpus.worker(*options, env=seeing(LLAMA))
        assert offered(worker) == [device] and "unavailable" not in worker.log


def test_naming_a_gpu_says_why_it_is_not_there(gpus):
    assert f"error: the native CUDA {NO_DRIVER}" in refusal(gpus, "-d", "native:cuda0")
    assert re.search(
        f"no device 'ROCm0'; this machine has .*; the native HIP {NO_DRIVER}", refusal(gpus, "-d", "ROCm0")
    )
    for name in ["native:Vulkan1", "Vulcan0"]:
        assert re.search(f"no device '{name}'.*native:Vulkan0", refusal(gpus, "-d", name, env=fake("vulkan")))


@pytest.mark.parametrize(
    ("options", "env", "modules"),
    [
        ((), mock(bus=1), {"ggml"}),
        (("-d", "native:CPU"), {}, {"ggml", "native-cpu"}),
        ((), {}, {"ggml", "native-cuda", "reference"}),  # the fake itself loads the reference's kernels
        (("-d", "vulkan0"), {}, {"ggml", "native-vulkan", "reference"}),
    ],
)
def test_an_executor_loads_only_what_it_serves(cluster, gpus, options, env, modules):
    worker = gpus.worker(*options, env=seeing(LLAMA) | fake("cuda") | fake("vulkan") | env)
    with Session(cluster, worker) as session:
        assert session.doubles()
        assert set(re.findall(r"engine-(\S+)\.so", Path(f"/proc/{worker.executors[0]}/maps").read_text())) == modules


def test_one_gpu_is_offered_once(gpus):
    env = mock(bus=1) | fake("cuda") | fake("vulkan", f"discrete@{FIRST},discrete@{SECOND},integrated,software")
    worker = gpus.worker(env=env)
    assert offered(worker) == defaults(gpus, env) == ["ggml:Mock0", "native:Vulkan1"]
    assert self_tested(worker) == ["native:Vulkan1"]
    assert f"ggml:Mock0 and native:CUDA0 are the same GPU, at {FIRST}" in refusal(gpus, "-d", "Mock0,CUDA0", env=env)


def test_a_software_driver_is_used_only_when_named_and_is_tested_too(gpus):
    env = fake("vulkan", "software")
    unnamed, named = gpus.worker(env=env), gpus.worker("-d", "native:Vulkan0", env=env)
    assert (offered(unnamed), self_tested(unnamed)) == (["native:CPU"], [])
    assert offered(named) == self_tested(named) == ["native:Vulkan0"]


def test_confined_executors_can_keep_compiled_kernels(cluster, gpus):
    openings = cluster.folder / "cache/tensorwire/drivers/pipelines/fake"
    (cluster.folder / "file").touch()
    for options in [(), ("--no-cache",), ("--cache-dir", cluster.folder / "file/below")]:
        with Session(cluster, gpus.worker(*options, env=fake("cuda"))) as session:
            assert session.doubles()
        assert openings.read_text() == ".."  # the first worker's self-test, and its client


# ---- The quick self-test


def test_a_result_lasts_until_the_driver_changes_or_the_file_is_damaged(cluster, gpus):
    def is_tested(driver):
        worker = gpus.worker(env=fake("hip", driver=driver))
        assert offered(worker) == ["native:ROCm0"]
        return bool(self_tested(worker))

    assert [is_tested(driver) for driver in ["1", "1", "2", "2"]] == [True, False, True, False]
    assert [entry["device"]["driver"] for entry in json.loads(results_file(cluster).read_text())] == ["1", "2"]
    results_file(cluster).write_text(results_file(cluster).read_text()[:-20])
    assert [is_tested("2"), is_tested("2")] == [True, False]


def test_a_result_that_cannot_be_kept_costs_a_warning(cluster, gpus):
    (cluster.folder / "file").touch()
    worker = gpus.worker("--cache-dir", cluster.folder / "file", env=fake("cuda"))
    assert offered(worker) == ["native:CUDA0"] and "native:CUDA0 will not be remembered: cannot open" in worker.log


@pytest.mark.parametrize(
    ("fault", "why", "is_kept"),
    [
        ("wrong", "ADD .*: it wrote outside its result", True),
        ("crash", "ADD .*: the executor was ended by signal 6", True),
        ("full", "ADD .*: the GPU is full", False),
        ("confined", ".*--no-sandbox.*there is no fake driver", False),
    ],
)
def test_a_device_that_fails_makes_way(cluster, gpus, fault, why, is_kept):
    broken = fake("cuda", fault=fault)
    worker = gpus.worker(env=broken | fake("vulkan"))
    assert self_tested(worker) == ["native:CUDA0", "native:Vulkan0"] and offered(worker) == ["native:Vulkan0"]
    assert re.search(f"native:CUDA0 is not offered, because it failed its self-test: {why}", worker.log)
    with Session(cluster, worker) as session:
        assert session.ready.name == "Vulkan0" and session.doubles()

    worker = gpus.worker(env=broken)
    assert offered(worker) == ["native:CPU"] and bool(self_tested(worker)) != is_kept
    assert re.search(f"error: native:CUDA0 failed its self-test: {why}", refusal(gpus, "-d", "CUDA0", env=broken))
    assert ("native:CUDA0 failed" in gpus.start("--list-devices", env=broken).succeed().output) == is_kept


def test_a_driver_that_the_sandbox_stops_works_without_it(gpus):
    assert offered(gpus.worker("--no-sandbox", env=fake("cuda", fault="confined"))) == ["native:CUDA0"]


# ---- --self-test


def test_the_full_test_can_withdraw_and_restore_a_device(gpus):
    assert offered(gpus.worker(env=fake("cuda"))) == ["native:CUDA0"]
    crashed = gpus.start("--self-test", env=fake("cuda", fault="crash"))
    assert crashed.wait() == 1 and re.search("native:CUDA0 failed its self-test: .*signal 6", crashed.output)
    assert defaults(gpus, fake("cuda")) == ["native:CPU"]
    output = gpus.start("--self-test", env=fake("cuda")).succeed().output
    assert int(re.search(r"(\d+) passed, 0 failed, 0 declined", output)[1]) > 400 and "not compared" in output
    assert defaults(gpus, fake("cuda")) == ["native:CUDA0"]


def test_the_faster_engine_becomes_the_default(cluster, gpus):
    """The one that must lose sleeps for many times as long as either computes."""
    env = mock(bus=1) | fake("vulkan")
    assert defaults(gpus, env) == ["ggml:Mock0"]

    output = gpus.start("--self-test", "-d", "Vulkan0", env=env | mock(sleep_ms=200)).succeed().output
    assert "times the speed of ggml:Mock0, so native:Vulkan0 is preferred" in output
    worker = gpus.worker(env=env | fake("cuda"))
    assert (offered(worker), self_tested(worker)) == (["native:Vulkan0"], [])
    assert defaults(gpus, env | fake("vulkan", driver="newer")) == ["ggml:Mock0"]

    output = gpus.start("--self-test", env=env | fake("vulkan", slow_ms=200)).succeed().output
    assert re.findall(r"^(\S+) .* against reference:CPU$", output, re.MULTILINE) == ["ggml:Mock0", "native:Vulkan0"]
    assert "times the speed of ggml:Mock0, so ggml:Mock0 is preferred" in output
    with Session(cluster, worker) as session:  # A worker that runs keeps its choice.
        assert session.ready.name == "Vulkan0"
    assert defaults(gpus, env) == ["ggml:Mock0"]


def test_a_failure_of_ggml_is_not_held_against_the_native_engine(cluster, gpus):
    env = mock(bus=1, fail_after=0) | fake("cuda")
    assert "not compared with ggml:Mock0" in gpus.start("--self-test", "-d", "CUDA0", env=env).succeed().output
    assert [entry["passed"] for entry in json.loads(results_file(cluster).read_text())] == [True]


@pytest.mark.parametrize(
    ("how", "said", "is_kept"),
    [(signal.SIGTERM, "the self-test was interrupted", False), (signal.SIGALRM, "no result after 120 seconds", True)],
)
def test_a_hang_is_a_result_and_an_interruption_is_none(cluster, gpus, how, said, is_kept):
    """The alarm is the test's own deadline, brought forward."""
    test = gpus.start("--self-test", "-d", "CUDA0", env=fake("cuda", slow_ms=100_000))
    wait_for(lambda: "against reference:CPU" in test.output, "the test to begin")
    os.kill(test.executors[0], how)
    assert test.wait() == 1 and said in test.output + test.log
    assert results_file(cluster).exists() == is_kept

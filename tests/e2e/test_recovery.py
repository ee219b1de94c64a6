"""Each kind of loss on its own: what is kept, what is sent again, what the log says, and what is beyond repair."""

import os
import re
import signal
import stat
import urllib.error
from pathlib import Path

import pytest

from tests.cluster import LLAMA_1, free_port, mock, wait_for
from tests.e2e import llama
from tests.e2e.llama import assert_fails_naming
from tests.e2e.storm import LOST, RESTORED, Host

PACED = ("--round-trip-ms", 10)  # A link that makes a run last long enough to be disturbed.
TOKENS = 150
SMALL_WORKER = ("-c", 256, "-ub", 16, *llama.ON_WORKERS)  # The model then takes most of 8 MiB.
NO_CHECKPOINTS = {"TENSORWIRE_CHECKPOINT": 1000}


@pytest.fixture
def release():
    return LLAMA_1


@pytest.fixture(autouse=True)
def frequent_checkpoints(cluster):
    cluster.environment |= {"TENSORWIRE_CHECKPOINT": 0.05, "TENSORWIRE_LOG": "debug"}


def generating(cluster, path, places, *options, env=None):
    client = llama.generate(cluster, path, places, TOKENS, *options, env=env)
    llama.wait_until_generating(client)
    return client


def wait_for_a_new_checkpoint(client):
    """The one under way may have begun long ago."""
    client.wait_for_log(f"checkpoint {client.log.count('is complete') + 2} is complete")


def assert_undisturbed(cluster, path, client, *options):
    """Returns the line that says how."""
    assert client.succeed().output == llama.undisturbed_text(cluster, path, TOKENS, *options)
    return the_one_recovery(client)


def the_one_recovery(client):
    assert len(re.findall(LOST, client.log)) == 1
    (line,) = re.findall(f"{RESTORED}.*", client.log)
    return line


def bytes_in(line, what):
    number, unit = re.search(rf"([\d.]+) (B|KiB|MiB) of {what}", line).groups()
    return float(number) * 1024 ** ["B", "KiB", "MiB"].index(unit)


@llama.both_releases
def test_a_dropped_link_resumes_on_the_same_executors(cluster, model):
    hosts = [Host(cluster, link=PACED), Host(cluster)]
    client = generating(cluster, model("DENSE"), hosts)
    hosts[1].link.tell("stall")
    client.wait_for_log("the connection has fallen silent")
    hosts[1].link.tell("cut")
    hosts[1].link.tell("resume")
    assert "by resuming" in assert_undisturbed(cluster, model("DENSE"), client)
    assert [host.worker.log.count("its executor is process") for host in hosts] == [1, 1]
    assert f"reconnected to worker {hosts[1].address}" in hosts[0].worker.log


@pytest.mark.parametrize(
    ("preset", "options", "how"),
    [
        ("DENSE", "-fa on -ctk q8_0 -ctv q8_0", signal.SIGKILL),
        ("MOE", "--no-mmap", signal.SIGSEGV),
        ("RECURRENT", "", signal.SIGKILL),
    ],
)
@llama.both_releases
def test_only_the_lost_executor_gets_its_weights_again(cluster, model, preset, options, how):
    hosts = [Host(cluster, link=PACED), Host(cluster, "--no-cache"), Host(cluster)]
    client = generating(cluster, model(preset), hosts, *options.split())
    wait_for_a_new_checkpoint(client)
    hosts[1].signal_executors(how)
    line = assert_undisturbed(cluster, model(preset), client, *options.split())
    size = model(preset).stat().st_size
    assert hosts[1].address in line and size / 5 < bytes_in(line, "weights") < size / 2
    assert 0 < bytes_in(line, "a checkpoint") < size / 2


def test_a_worker_with_two_devices_is_restarted(cluster, model):
    host = Host(cluster, env=mock(cluster.llama, devices=2, sleep_ms=3))
    client = generating(cluster, model("DENSE"), [host], env=NO_CHECKPOINTS)
    host.restart()
    assert client.succeed().output == llama.generate(cluster, model("DENSE"), [], TOKENS).succeed().output
    assert "0 B of a checkpoint" in the_one_recovery(client)


def test_workers_that_lose_each_other_for_good_go_through_the_client(cluster, model):
    port = free_port()
    link = cluster.relay(port)
    workers = [Host(cluster, link=PACED), cluster.worker("--port", port, "--advertise", link.address)]
    client = generating(cluster, model("DENSE"), workers, env={"TENSORWIRE_TIMEOUT": 2})
    link.popen.communicate()
    cluster.relays.remove(link)
    assert_undisturbed(cluster, model("DENSE"), client)
    assert client.counts()[0]["relayed"] > 0


def test_the_first_spare_that_fits_takes_over(cluster, model):
    workers = [Host(cluster, link=PACED), cluster.worker()]
    too_small, pads_rows, fitting = cluster.worker("--memory", "1M"), cluster.worker(env=mock()), cluster.worker()
    spares = f"127.0.0.1:{free_port()},{too_small.address},{pads_rows.address},{fitting.address}"
    client = generating(cluster, model("DENSE"), workers, env={"TENSORWIRE_TIMEOUT": 6, "TENSORWIRE_SPARES": spares})
    workers[1].stop(signal.SIGKILL)
    line = assert_undisturbed(cluster, model("DENSE"), client)
    assert f"worker {workers[1].address} on the spare {fitting.address}" in line
    assert "cannot allocate" in client.log and "lays tensors out in another way" in client.log


def test_another_engine_may_take_over_with_a_warning(cluster, model):
    workers, spare = [Host(cluster, link=PACED), cluster.worker()], cluster.worker("-d", "reference:CPU")
    env = {"TENSORWIRE_TIMEOUT": 3, "TENSORWIRE_SPARES": spare.address}
    client = generating(cluster, model("DENSE"), workers, env=env)
    workers[1].stop()
    assert "tokens may differ" in client.succeed().log
    assert "it offers kernels in plain C with ggml (none), in place of" in client.log


def test_a_spare_that_is_lost_in_its_turn_is_named(cluster, model):
    worker, spare = cluster.workers(2)
    env = {"TENSORWIRE_TIMEOUT": 3, "TENSORWIRE_SPARES": spare.address}
    server = llama.Server(cluster, model("DENSE"), [worker], env=env)
    worker.stop(signal.SIGKILL)
    server.process.wait_for_log("restored after")
    spare.stop()
    server.process.wait_for_log(f"worker {worker.address}: on the spare {spare.address}: the worker is shutting down")


def test_a_spare_takes_over_from_a_frozen_executor(cluster, model):
    host, spare = Host(cluster), cluster.worker()
    env = {"TENSORWIRE_TIMEOUT": 4.5, "TENSORWIRE_SPARES": spare.address}
    client = generating(cluster, model("DENSE"), [Host(cluster, link=PACED), host], env=env)
    host.signal_executors(signal.SIGSTOP)
    assert f"on the spare {spare.address}" in assert_undisturbed(cluster, model("DENSE"), client)


def test_a_loss_that_cannot_be_rebuilt_is_a_sticky_failure(cluster, model):
    workers = cluster.workers(2)
    env = {"TENSORWIRE_JOURNAL": "64K", **NO_CHECKPOINTS}
    server = llama.Server(cluster, model("DENSE"), workers, "--cache-ram", 0, env=env)
    server.complete("x" * 300, 1)
    server.process.wait_for_log("the journal has passed")
    workers[0].stop(signal.SIGKILL)
    cluster.worker("--port", workers[0].port)
    server.process.wait_for_log(f"error: worker {workers[0].address}: .* cannot be rebuilt")
    with pytest.raises(urllib.error.HTTPError, match="500"):
        server.complete("Hello", 4)
    probe = cluster.tensorwire("health", server.process.pid)
    assert probe.wait() == 69 and "failed" in probe.output
    wait_for(lambda: not workers[1].executors, "the other worker's memory to be freed")


def test_the_same_graph_fails_twice(cluster, model):
    worker = cluster.worker(env=mock(cluster.llama, fail_after=10))
    client = llama.generate(cluster, model("DENSE"), [worker], TOKENS, env=NO_CHECKPOINTS)
    assert_fails_naming(client, worker.address, "the same commands have failed twice")
    assert "Mock0 failed to compute" in client.log and worker.log.count("its executor is process") == 2


def test_past_the_journals_limit_a_loss_is_named_and_never_papered_over(cluster, model):
    host = Host(cluster, link=PACED)
    client = generating(cluster, model("DENSE"), [host], env={"TENSORWIRE_JOURNAL": "64K", **NO_CHECKPOINTS})
    client.wait_for_log("the journal has passed 64.0 KiB")
    host.signal_executors(signal.SIGKILL)
    assert_fails_naming(client, host.address, "cannot be rebuilt: the journal has passed its limit")


@llama.both_releases
def test_a_checkpoint_catches_up_with_a_journal_that_was_too_long(cluster, model):
    host = Host(cluster, link=PACED)
    server = llama.Server(cluster, model("DENSE"), [host], "-np", 1, env={"TENSORWIRE_JOURNAL": "64K"})
    expected = server.complete("x" * 300, 4)
    assert server.complete("x" * 300, 1, cache_prompt=True) == expected[:1]
    server.process.wait_for_log("the journal has passed")
    cluster.start("sleep", 1).succeed()
    host.restart()
    server.process.wait_for_log(RESTORED)
    assert server.complete("x" * 300, 4, cache_prompt=True) == expected


def test_a_model_file_that_has_changed_is_not_loaded_again(cluster, model):
    path = cluster.folder / "model.gguf"
    path.write_bytes(model("DENSE").read_bytes())
    host = Host(cluster, "--no-cache", link=PACED)
    client = generating(cluster, path, [host])
    with path.open("ab") as file:
        file.write(b"more")
    host.signal_executors(signal.SIGKILL)
    assert_fails_naming(client, host.address, "changed")


@llama.both_releases
def test_checkpoints_fetch_only_what_has_changed_into_private_files(cluster, model):
    """The cache has room for 4,096 tokens of 3 KiB each."""
    client = generating(cluster, model("DENSE"), [Host(cluster, link=PACED)], "-c", 4096, "-fa", "on")
    wait_for_a_new_checkpoint(client)
    spools = [link for link in Path(f"/proc/{client.pid}/fd").iterdir() if "cache/tensorwire/#" in str(link.resolve())]
    assert spools and {(stat.S_IMODE(os.stat(link).st_mode), os.stat(link).st_nlink) for link in spools} == {(0o600, 0)}
    checkpoints, fetched = map(int, re.search(r"checkpoints=(\d+) fetched=(\d+)", client.succeed().log).groups())
    assert fetched < 3072 * (TOKENS + len(llama.PROMPT) + 50) + checkpoints * 32768 + (256 << 10)


def test_a_killed_clients_memory_is_free_for_the_next(cluster, model):
    host = Host(cluster, "--memory", "8M", link=PACED)
    generating(cluster, model("DENSE"), [host], *SMALL_WORKER).stop(signal.SIGKILL)
    host.worker.wait_for_log("client 1 .* is away")
    llama.generate(cluster, model("DENSE"), [host], 4, *SMALL_WORKER).succeed()
    assert "another client needs the memory of client 1" in host.worker.log


def test_a_client_whose_memory_was_taken_is_rebuilt(cluster, model):
    host = Host(cluster, "--memory", "8M", link=PACED)
    client = generating(cluster, model("DENSE"), [host], *SMALL_WORKER)
    client.popen.send_signal(signal.SIGSTOP)
    host.link.tell("cut")
    host.worker.wait_for_log("client 1 .* is away")
    llama.generate(cluster, model("DENSE"), [host], 1, *SMALL_WORKER).succeed()
    client.popen.send_signal(signal.SIGCONT)
    assert "replayed runs" in assert_undisturbed(cluster, model("DENSE"), client, *SMALL_WORKER)


def test_a_program_can_exit_while_its_worker_is_away(cluster, model):
    worker = cluster.worker()
    server = llama.Server(cluster, model("DENSE"), [worker], env={"TENSORWIRE_TIMEOUT": 2})
    worker.stop()
    server.process.wait_for_log(LOST)
    assert server.process.stop() == 0


@pytest.mark.parametrize(
    ("name", "value"), [("RECOVERY", "no"), ("SPARES", "box:port"), ("CHECKPOINT", "0"), ("JOURNAL", "plenty")]
)
def test_a_bad_setting_is_named(cluster, matrices, name, value):
    client = llama.workload(cluster, matrices, [cluster.worker()], env={f"TENSORWIRE_{name}": value})
    assert client.wait() == 78 and f"TENSORWIRE_{name}" in client.log

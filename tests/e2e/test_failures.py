"""Without recovery, a lost worker is an error that names it: never an abort, a hang, or a token from bad logits."""

import os
import signal
import urllib.error

import pytest

from tests.cluster import LLAMA_1, free_port, hosting, memory_of, mock, wait_for
from tests.e2e import llama, wire
from tests.e2e.llama import MIB, assert_fails_naming

LONG = 3000


@pytest.fixture
def release():
    return LLAMA_1


@pytest.fixture
def without_recovery(cluster):
    cluster.environment["TENSORWIRE_RECOVERY"] = 0


@pytest.mark.parametrize("victim", [0, 1, 2])
@pytest.mark.usefixtures("without_recovery")
@llama.both_releases
def test_a_worker_is_killed_during_generation(cluster, model, victim):
    workers = cluster.workers(3)
    client = llama.generate(cluster, model("DENSE"), workers, LONG)
    llama.wait_until_generating(client)
    workers[victim].stop(signal.SIGKILL)
    assert_fails_naming(client, workers[victim].address, "connection")
    assert llama.undisturbed_text(cluster, model("DENSE"), len(client.output)).startswith(client.output.rstrip("\n"))
    for survivor in set(workers) - {workers[victim]}:
        wait_for(lambda: not survivor.executors, "the executor to end")  # noqa: B023


@pytest.mark.usefixtures("without_recovery")
def test_an_executor_is_killed(cluster, model):
    workers = cluster.workers(2)
    client = llama.generate(cluster, model("DENSE"), workers, LONG)
    llama.wait_until_generating(client)
    os.kill(workers[0].executors[0], signal.SIGKILL)
    assert_fails_naming(client, workers[0].address, "signal 9")
    llama.assert_undisturbed(cluster, model("DENSE"), workers)


@pytest.mark.parametrize("what", ["front", "executor", "link"])
@pytest.mark.usefixtures("without_recovery")
def test_a_worker_freezes(cluster, model, what):
    frozen = cluster.worker()
    link = cluster.relay(frozen.port)
    client = llama.generate(cluster, model("DENSE"), [link, cluster.worker()], LONG, env={"TENSORWIRE_TIMEOUT": 2})
    llama.wait_until_generating(client)
    if what == "link":
        link.tell("stall")
    else:
        os.kill(frozen.pid if what == "front" else frozen.executors[0], signal.SIGSTOP)
    assert_fails_naming(client, link.address, "for 2 s (TENSORWIRE_TIMEOUT)")


def test_a_worker_that_computes_for_longer_than_the_timeout_is_not_declared_dead(cluster, model):
    workers = [cluster.worker(env=mock(cluster.llama, sleep_ms=4500)), cluster.worker(*hosting(cluster.llama))]
    llama.assert_same(cluster, model("DENSE"), workers, "-ub", 512, prompt="Short.", env={"TENSORWIRE_TIMEOUT": 2})


def test_a_client_that_was_suspended_carries_on(cluster, matrices):
    client = llama.workload(cluster, matrices, cluster.workers(2), rounds=2000, env={"TENSORWIRE_TIMEOUT": 2})
    wait_for(lambda: client.output, "the first round")
    client.popen.send_signal(signal.SIGSTOP)
    cluster.start("sleep", 3).succeed()
    client.popen.send_signal(signal.SIGCONT)
    client.succeed()


def test_a_start_that_fails_leaves_no_session_on_the_other_workers(cluster, model):
    worker, gone = cluster.workers(2)
    gone.stop()
    client = llama.generate(cluster, model("DENSE"), [worker, gone], 1, env={"TENSORWIRE_TIMEOUT": 600})
    assert_fails_naming(client, gone.address, "refused")
    wait_for(lambda: not worker.executors, "the end of the session")


@pytest.mark.usefixtures("without_recovery")
def test_the_link_between_two_workers_falls_silent(cluster, model):
    port = free_port()
    link = cluster.relay(port)
    first, second = cluster.worker(), cluster.worker("--port", port, "--advertise", link.address)
    client = llama.generate(cluster, model("DENSE"), [first, second], LONG, env={"TENSORWIRE_TIMEOUT": 2})
    llama.wait_until_generating(client)
    link.tell("stall")
    assert_fails_naming(client, first.address, f"has not heard from worker {link.address} for 2 s")


@pytest.mark.usefixtures("without_recovery")
def test_the_link_between_two_workers_is_cut(cluster, model):
    first, second = cluster.workers(2)
    link = cluster.relay(second.port)
    client = llama.generate(cluster, model("DENSE"), [first, link], LONG)
    llama.wait_until_generating(client)
    link.tell("cut 2")
    assert_fails_naming(client, first.address, f"lost its connection to worker {link.address}")


@pytest.mark.usefixtures("without_recovery")
def test_a_device_reports_a_failure(cluster, model):
    worker = cluster.worker(env=mock(fail_after=10))
    assert_fails_naming(
        llama.generate(cluster, model("DENSE"), [worker], LONG), worker.address, "Mock0 failed to compute"
    )


@pytest.mark.usefixtures("without_recovery")
def test_the_worker_stops_first_and_then_the_client_exits(cluster, model):
    worker = cluster.worker()
    server = llama.Server(cluster, model("DENSE"), [worker])
    assert len(server.complete("Hello", 4)) == 4
    assert worker.stop() == 0
    server.process.wait_for_log(f"worker {worker.address}: the worker is shutting down")
    assert server.process.stop() == 0


@pytest.mark.usefixtures("without_recovery")
@llama.both_releases
def test_a_server_whose_worker_has_gone_answers_with_an_error(cluster, model):
    worker = cluster.worker()
    server = llama.Server(cluster, model("DENSE"), [worker], "--cache-ram", 0)
    worker.stop(signal.SIGKILL)
    server.process.wait_for_log("the connection was lost")
    with pytest.raises(urllib.error.HTTPError, match="500"):
        server.complete("Hello", 4)


def test_an_allocation_is_too_large(cluster, model):
    worker = cluster.worker("--memory", "2M")
    client = llama.generate(cluster, model("DENSE"), [worker], 4, *llama.ON_WORKERS)
    assert_fails_naming(client, worker.address, "cannot allocate 3.6 MiB on CPU, which has 2.0 MiB free of 2.0 MiB")


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_restarted_worker_binds_at_once(cluster, how):
    worker = cluster.worker()
    with wire.Session(cluster, worker):
        worker.stop(how)
        with wire.Session(cluster, cluster.worker("--port", worker.port)) as session:
            assert session.doubles()


@pytest.mark.usefixtures("without_recovery")
def test_clients_killed_while_loading_leave_nothing_behind(cluster, model):
    worker = cluster.worker("--no-cache", "--memory", "1G")
    path = model("SIZE_600MB", layers=2)
    link = cluster.relay(worker.port, "--mbit", 1000)

    def kill_one_mid_load():
        client = llama.generate(cluster, path, [link], 1, *llama.ON_WORKERS)
        before = link.bytes_in
        wait_for(lambda: link.bytes_in > before + 8 * MIB, "the load to be under way")
        client.stop(signal.SIGKILL)
        wait_for(lambda: not worker.executors, "the executor to end")

    def usage():
        wait_for(lambda: memory_of(worker.pid, "RssShmem") < MIB / 8, "the session to be freed")
        return memory_of(worker.pid), len(os.listdir(f"/proc/{worker.pid}/fd"))

    kill_one_mid_load()
    memory, files = usage()
    for _ in range(19):
        kill_one_mid_load()
    assert usage()[0] < memory + 8 * MIB
    wait_for(lambda: usage()[1] <= files, "its files to be closed")
    with wire.Session(cluster, worker) as session:
        assert session.memory().free_bytes == 1024 * MIB


def test_memory_stays_flat_over_twenty_thousand_tokens(cluster, model):
    workers = cluster.workers(2)
    server = llama.Server(cluster, model("DEEP", layers=20), workers, "-c", 1024, "-np", 1, "--cache-ram", 0)
    processes = [server.process.pid, *(pid for worker in workers for pid in (worker.pid, *worker.executors))]

    def serve(lengths):
        for length in lengths:
            server.complete("x" * length, 4)
        assert sum(lengths) > 20_000
        return [memory_of(pid) for pid in processes]

    # Each length is a new graph. The first round fills the caches, and the second must only replace entries.
    filled = serve(range(1, 420, 2))
    for before, after in zip(filled, serve(range(2, 420, 2)), strict=True):
        assert after < before + 8 * MIB

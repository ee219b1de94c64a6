"""Processes that are short of file descriptors, and the final message of a worker that stops."""

import contextlib
import os
import resource
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from tests.cluster import BUILD, PATIENCE, TENSORWIRE, wait_for
from tests.e2e import llama, wire

REMEDY = "raise that with ulimit -n"


def limited(count):
    return ("prlimit", f"--nofile={count}")


def descriptors(process):
    return {int(name) for name in os.listdir(f"/proc/{process.pid}/fd")}


def leave_free(process, count):
    """Lowers the limit of a running process so that it can open just so many more files."""
    # The worker opens a file for a moment now and then.
    used = descriptors(process) & descriptors(process)
    limit = [number for number in range(len(used) + count + 1) if number not in used][count]
    resource.prlimit(process.pid, resource.RLIMIT_NOFILE, (limit, hard_limit(process)))


def hard_limit(process):
    return resource.prlimit(process.pid, resource.RLIMIT_NOFILE)[1]


def relieve(process):
    resource.prlimit(process.pid, resource.RLIMIT_NOFILE, (hard_limit(process),) * 2)


def comes_to_rest(process):
    """A thread that spins is always runnable, however busy the machine is."""

    def is_asleep():
        time.sleep(0.002)
        states = (path.read_text().rpartition(") ")[2][0] for path in Path(f"/proc/{process.pid}/task").glob("*/stat"))
        return "R" not in states

    return wait_for(lambda: sum(is_asleep() for _ in range(20)) >= 10, "the worker to stop spinning")


@contextlib.contextmanager
def silent_callers(port, count):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(socket.create_connection(("127.0.0.1", port), PATIENCE)) for _ in range(count)]


def assert_named_or_served(outcomes):
    """`outcomes` has a process for each limit, from too low to enough."""
    statuses = [process.wait() for process in outcomes]
    assert statuses[0] != 0 and statuses[-1] == 0, outcomes[-1].log
    for process, status in zip(outcomes, statuses, strict=True):
        said = process.output + process.log
        # When the link takes the last descriptor, tw-workload cannot open its own file, and prints its usage.
        assert status == 0 or (status > 0 and (REMEDY in said or "usage:" in said)), said
        assert "firewall" not in said and "key file there" not in said


def test_a_client_names_the_shortage_at_any_limit(cluster, matrices):
    worker = cluster.worker()
    command = (TENSORWIRE, "run", BUILD / "bin/tw-workload", matrices, 1, 0)
    env = {"TENSORWIRE_RPC": worker.address}
    assert_named_or_served([cluster.start(*limited(count), *command, env=env) for count in (*range(4, 22), 32)])


def test_status_names_the_shortage_at_any_limit(cluster):
    command = (TENSORWIRE, "status", "--rpc", f"localhost:{cluster.worker().port}")
    assert_named_or_served([cluster.start(*limited(count), *command) for count in (*range(4, 16), 32)])


def test_a_worker_names_the_shortage_at_any_limit(cluster, matrices):
    options = ("--host", "127.0.0.1", "--port", 0, "--threads", 1, "--metrics-port", 0)
    for count in range(4, 64):
        worker = cluster.start_worker(*options, launcher=limited(count))
        wait_for(lambda worker=worker: not worker.running or "listening on" in worker.log, "the worker")
        if worker.running:
            break
        assert worker.wait() == 1 and REMEDY in worker.log, worker.log
    assert count > 4
    llama.workload(cluster, matrices, [worker.listening()]).succeed()


@pytest.mark.parametrize("free", [0, 1, 3])
def test_a_worker_tells_a_newcomer_and_serves_again(cluster, matrices, free):
    worker = cluster.worker()
    with wire.Session(cluster, worker) as session:
        leave_free(worker, free)
        refused = llama.workload(cluster, matrices, [worker])
        assert refused.wait() == llama.WORKER_LOST
        assert "short of file descriptors" in refused.log and "rpc-worker may have" in refused.log
        assert REMEDY in worker.log and session.doubles()
        relieve(worker)
        llama.workload(cluster, matrices, [worker]).succeed()


def test_silent_callers_neither_make_a_worker_spin_nor_keep_others_waiting(cluster, matrices):
    worker = cluster.worker()
    with wire.Session(cluster, worker) as session:
        leave_free(worker, 8)
        with silent_callers(worker.port, 40):
            worker.wait_for_log(f"cannot accept a connection: Too many open files.*{REMEDY}")
            assert comes_to_rest(worker) and session.doubles()
            cluster.start(TENSORWIRE, "status", "--rpc", worker.address).succeed()
        wait_for(lambda: llama.workload(cluster, matrices, [worker]).wait() == 0, "the worker to serve again")
    assert worker.log.count("cannot accept") == 1


def test_a_worker_with_no_descriptor_at_all_waits_for_one(cluster, matrices):
    worker = cluster.worker("--metrics-port", 0)
    metrics_port = int(worker.wait_for_log(r"metrics are at http://\S+:(\d+)/")[1])
    resource.prlimit(worker.pid, resource.RLIMIT_NOFILE, (3, hard_limit(worker)))
    with silent_callers(worker.port, 1), silent_callers(metrics_port, 1) as (scraper,):
        scraper.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
        worker.wait_for_log("cannot accept a connection")
        assert comes_to_rest(worker)
        relieve(worker)
        assert b" 200 " in scraper.recv(100)
    llama.workload(cluster, matrices, [worker]).succeed()


def test_a_client_that_was_not_reading_learns_why_the_worker_stopped(cluster, matrices):
    worker = cluster.worker()
    client = llama.workload(cluster, matrices, [worker], rounds=10**9, env={"TENSORWIRE_RECOVERY": 0})
    wait_for(lambda: "running" in client.output, "the first round")
    client.popen.send_signal(signal.SIGSTOP)
    assert worker.stop() == 0
    client.popen.send_signal(signal.SIGCONT)
    assert client.wait() != 0 and "the worker is shutting down" in client.log


def test_the_reason_arrives_behind_output_that_is_still_on_its_way(cluster):
    worker = cluster.worker()
    with wire.Session(cluster, worker, reconnect_ivl=10**9, rcvhwm=1, rcvbuf=4096) as session:
        assert not session.allocate(1, wire.CHUNK)
        session.queue(*3 * [{"read": {"region": session.region(wire.CHUNK)}}])
        session.receive("reply")
        worker.popen.send_signal(signal.SIGTERM)
        worker.wait_for_log("ended the session")
        # A worker that does not wait for its client has closed its port by now, and answers this with a reset.
        with contextlib.suppress(subprocess.TimeoutExpired):
            worker.wait(0.3)
        session.send(heartbeat={})
        with pytest.raises(wire.SessionEnded, match="the worker is shutting down"):
            session.receive("status")
    assert worker.wait() == 0

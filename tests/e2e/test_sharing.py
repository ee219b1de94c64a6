import contextlib
import os
import random
import signal
from pathlib import Path

import pytest

from tests.cluster import LLAMA, hosting, memory_of, mock, wait_for
from tests.e2e import llama, wire
from tests.e2e.llama import MIB
from tests.e2e.wire import CHUNK, Session, SessionEnded


def start_slow_run(session):
    assert not session.allocate(1, 256)
    session.define([session.tensor(1), session.tensor(1, op="SQR", src=[2], offset=128)])
    session.finish()
    session.queue({"run": {"program": 1}})


def test_a_second_client_is_served_while_the_first_computes(cluster):
    worker = cluster.worker(env=mock(sleep_ms=100_000))
    with Session(cluster, worker) as first:
        start_slow_run(first)
        with Session(cluster, worker) as second:
            assert second.memory().total_bytes == 8192 * MIB
        for _ in range(3):
            assert not first.receive("heartbeat")[0].suspended
    wait_for(lambda: not worker.executors, "the busy executor to be ended")


def test_sixteen_clients_get_right_results_while_others_are_killed(cluster, matrices):
    worker = cluster.worker()
    generator = random.Random(1)
    clients = []
    for seed in range(16):
        # Each is held after its first round, so that all sixteen have sessions at once.
        clients.append(llama.workload(cluster, matrices, [worker], rounds=3000, seed=seed))
        wait_for(lambda: clients[-1].output or not clients[-1].running, "its first round")
        clients[-1].popen.send_signal(signal.SIGSTOP)
    assert len(worker.executors) == 16
    victims = [
        llama.workload(cluster, matrices, [worker], rounds=10**9, env={"TENSORWIRE_TIMEOUT": 3}) for _ in range(8)
    ]
    for client in clients:
        client.popen.send_signal(signal.SIGCONT)
    for victim in victims:
        cluster.start("sleep", generator.random() / 2).wait()
        victim.stop(signal.SIGKILL)
    for client in clients:
        assert client.succeed().counts()[0]["runs"] == 3000
    wait_for(lambda: not worker.executors, "all executors to end")


def test_a_memory_cap_is_the_devices_size_and_holds_across_clients(cluster):
    worker = cluster.worker("--memory", "100M")
    with Session(cluster, worker) as second:
        with Session(cluster, worker) as first:
            assert first.ready.total_bytes == 100 * MIB and not first.allocate(1, 70 * MIB)
            assert second.memory().free_bytes == 30 * MIB
            assert "cannot allocate 40.0 MiB on CPU, which has 30.0 MiB free of 100.0 MiB" in second.allocate(
                1, 40 * MIB
            )
        wait_for(lambda: second.memory().free_bytes == 100 * MIB, "the first client's memory")
        assert not second.allocate(1, 100 * MIB)


@pytest.fixture
def limited_group():
    """A control group of 1 GiB below this process's own."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers in ("memory", ""):
            group = Path(f"/sys/fs/cgroup/{controllers}{path}/tensorwire-test-{os.getpid()}")
            limit = group / ("memory.limit_in_bytes" if controllers else "memory.max")
            with contextlib.suppress(OSError):
                group.mkdir()
            if limit.exists():
                limit.write_text(str(1024 * MIB))
                yield group
                group.rmdir()
                return
            with contextlib.suppress(OSError):
                group.rmdir()
    pytest.skip("this user may not create a memory control group")


def test_a_control_groups_limit_likewise(limited_group, cluster):
    joining = ("sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', limited_group)
    worker = cluster.start_worker("--host", "127.0.0.1", "--port", 0, launcher=joining).listening()
    with Session(cluster, worker) as first, Session(cluster, worker) as second:
        assert first.ready.total_bytes == 1024 * MIB and not first.allocate(1, 600 * MIB)
        assert "free of 1.0 GiB" in second.allocate(1, 600 * MIB)


def test_reused_memory_holds_nothing_of_an_earlier_client(cluster):
    for worker in [cluster.worker(), cluster.worker(*hosting(LLAMA)), cluster.worker(env=mock())]:
        for _ in range(2):
            with Session(cluster, worker) as session:
                assert not session.allocate(1, 4 * CHUNK)
                assert set(session.read(4 * CHUNK)) == {0}
                session.write(b"secret!!" * (CHUNK // 8))
                session.finish()


def test_a_client_that_never_reads_starves_nobody(cluster, matrices):
    worker = cluster.worker(env={"ASAN_OPTIONS": "quarantine_size_mb=16"})
    with Session(cluster, worker, rcvhwm=1) as stuck:
        assert not stuck.allocate(1, 64 * MIB)
        before = memory_of(worker.pid)
        stuck.queue(*[{"read": {"region": stuck.region(64 * MIB)}}] * 200)
        llama.workload(cluster, matrices, [worker], rounds=300).succeed()
        assert memory_of(worker.pid) < before + 128 * MIB


def test_a_flooding_client_starves_nobody(cluster, matrices):
    worker = cluster.worker()
    with wire.Connection(worker.address, cluster.key_file) as flooder:
        client = llama.workload(cluster, matrices, [worker], rounds=100)
        floods = 0
        while client.running:
            flooder.send(bytes(10_000), delivery={"slot": 1})
            floods += 1
    assert floods > 1000 and client.wait() == 0


def test_the_sixty_fifth_client_is_refused_at_once(cluster):
    worker = cluster.worker()
    with contextlib.ExitStack() as sessions:
        for number in range(65):
            connection = sessions.enter_context(wire.Connection(worker.address, cluster.key_file))
            connection.send(hello={"protocol": 1})
            if number < 64:
                connection.receive("welcome")
        with pytest.raises(SessionEnded, match="at its limit of 64 clients"):
            connection.receive("welcome")


def test_sigterm_finishes_the_work_in_hand_and_exits_cleanly(cluster):
    worker = cluster.worker(env=mock(sleep_ms=2000))
    with Session(cluster, worker) as session:
        start_slow_run(session)
        session.receive("heartbeat")
        session.receive("heartbeat")
        worker.popen.terminate()
        worker.wait_for_log("finishing the work in hand")
        with pytest.raises(SessionEnded, match="shutting down"):
            Session(cluster, worker)
        session.finish()
        with pytest.raises(SessionEnded, match="shutting down"):
            session.receive("reply")
    assert worker.wait() == 0

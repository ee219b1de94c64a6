"""The worker's side of draining and failover, and `tensorwire drain`, with clients that say just what a test wants."""

import contextlib
import os
import signal

import pytest

from tests.cluster import TENSORWIRE, free_port, mock, wait_for
from tests.e2e import wire
from tests.e2e.llama import MIB
from tests.e2e.test_monitoring import ESCAPED, HOSTILE, METRICS, fetch, metrics_port, row, scrape, status
from tests.e2e.test_sharing import start_slow_run
from tests.e2e.wire import Connection, Session, SessionEnded

MOVABLE = {"can_move": True, "ticket": bytes(range(16)), "grace_ms": 600_000, "attempt": 1}
STATE = wire.tw.ClientState


def ask(cluster, worker, **request):
    with Connection(worker.address, cluster.key_file) as connection:
        connection.send(**(request or {"status_request": {}}))
        return connection.receive("status")[0]


def refusal(cluster, worker, **hello):
    with Connection(worker.address, cluster.key_file) as connection:
        connection.send(hello={"protocol": 1, **hello})
        return connection.receive("failure")[0]


def drain(cluster, *words):
    return cluster.start(TENSORWIRE, "drain", *words)


# ---- Client state


def test_the_status_has_each_clients_latest_state(cluster):
    worker = cluster.worker(*METRICS)
    with Session(cluster, worker, release="1.2", hello=MOVABLE) as first, Session(cluster, worker) as second:
        assert first.welcome.takes_client_state
        first.report(state="REBUILDING", detail="old")
        first.report(state="WAITING", detail=HOSTILE)
        second.report(state=77)
        shown = row(cluster, worker)["client_list"]
        assert [each.pop("name") for each in shown] == [f"client {number} from 127.0.0.1" for number in (1, 2)]
        assert shown == [
            {"version": "1.2", "can_move": True, "state": "waiting", "detail": ESCAPED, "refusal": ""},
            {"version": "test", "can_move": False, "state": "unknown", "detail": "", "refusal": ""},
        ]
        remarks = status(cluster, "--rpc", worker.address).succeed().output.partition("\n\n")[2]
        assert remarks == f"{worker.address}: client 1 from 127.0.0.1: waiting: {ESCAPED}\n"
        counts = {name.split('"')[1]: value for name, value in scrape(worker).items() if "clients_by_state" in name}
        assert counts == {"unknown": 1, "serving": 0, "waiting": 1, "rebuilding": 0, "unprotected": 0, "failed": 0}
        # A state is not numbered.
        assert first.heartbeat().received == 0 and first.doubles()
    worker.wait_for_log("client 1 .* is away")
    assert [(each.state, each.detail) for each in ask(cluster, worker).client_list][0] == (STATE.UNKNOWN, "it is away")


def test_a_state_without_a_session_is_ignored(cluster):
    with Connection(cluster.worker().address, cluster.key_file) as connection:
        connection.send(client_state={"state": "FAILED"})
        connection.send(status_request={})
        assert not connection.receive("status")[0].client_list


def test_the_status_of_a_full_worker_fits_in_an_envelope(cluster):
    worker, long = cluster.worker(), "\u202e" * 1000
    with contextlib.ExitStack() as stack:
        sessions = [stack.enter_context(Session(cluster, worker, release=long)) for _ in range(64)]
        ask(cluster, worker, drain={})
        for session in sessions:
            session.report(state="FAILED", detail=long, refused_drain=session.await_drain(), refusal=long)
        assert 64_000 < ask(cluster, worker).ByteSize() < 128 * 1024
        assert len(row(cluster, worker)["client_list"]) == 64


# ---- Draining


def test_a_drained_worker_serves_only_the_sessions_that_it_has(cluster):
    worker = cluster.worker(*METRICS)
    with Session(cluster, worker, hello=MOVABLE) as session:
        assert not session.heartbeat().drain and ask(cluster, worker, drain={}).draining
        number = session.await_drain()
        refused = refusal(cluster, worker)
        assert refused.drained and "tensorwire drain --undo" in refused.message
        assert session.doubles() and not session.heartbeat().stopping
        assert row(cluster, worker)["state"] == "draining"
    with Connection(worker.address, cluster.key_file) as resumed:
        resumed.send(hello={"protocol": 1, **MOVABLE, "attempt": 2, "resume": True, "received": session.received})
        assert resumed.receive("welcome")[0].session == session.welcome.session
        assert resumed.next()[0].heartbeat.drain == number
        with Session(cluster, worker, hello={**MOVABLE, "attempt": 3, "can_move": False}) as rewound:
            assert rewound.welcome.session == session.welcome.session
            assert not ask(cluster, worker).client_list[0].can_move
            rewound.send(goodbye={})
            worker.wait_for_log("left")
    samples = scrape(worker)
    assert (samples["draining"], samples["sessions_refused_total"]) == (1, 0) and "refused client" not in worker.log
    assert row(cluster, worker)["state"] == "drained" and fetch(metrics_port(worker), "/healthz") == (200, "ok\n")
    assert not ask(cluster, worker, drain={"undo": True}).draining
    with Session(cluster, worker) as session:
        assert not session.heartbeat().drain and session.doubles()


def test_a_refusal_holds_for_one_drain(cluster):
    worker = cluster.worker()
    with Session(cluster, worker, hello=MOVABLE) as session:
        ask(cluster, worker, drain={})
        first = session.await_drain()
        session.report(state="SERVING", refused_drain=first, refusal="no room")
        assert ask(cluster, worker).client_list[0].refusal == "no room"
        assert "cannot move: no room" in status(cluster, "--rpc", worker.address).succeed().output
        assert not ask(cluster, worker, drain={}).client_list[0].refusal
        assert session.await_drain(after=first) > first


def test_a_drain_does_not_wait_for_an_absent_client(cluster):
    worker = cluster.worker()
    Session(cluster, worker, hello=MOVABLE).close()
    assert "safe to switch" in drain(cluster, worker.address).succeed().output
    assert "the drain does not wait for client 1" in worker.log


# ---- Stopping


def test_a_stopping_worker_serves_a_client_while_it_moves(cluster):
    worker = cluster.worker()
    with Session(cluster, worker, hello=MOVABLE) as session, Session(cluster, worker) as immovable:
        worker.popen.terminate()
        assert session.await_drain() and session.heartbeat().stopping
        with pytest.raises(SessionEnded, match="shutting down"):
            immovable.receive("reply")
        refused = refusal(cluster, worker)
        assert (refused.message, refused.drained) == ("the worker is shutting down", False)
        assert ask(cluster, worker, drain={"undo": True}).draining and session.doubles()
        with Session(cluster, worker, hello={**MOVABLE, "attempt": 2}) as rewound:
            rewound.do({"retain": {}})
            assert rewound.doubles()
            rewound.send(goodbye={})
            worker.wait_for_log("client 1 .* left")
    assert worker.wait() == 0


@pytest.mark.parametrize("cause", ["WAITING", "second signal", "time"])
def test_a_client_that_does_not_move_is_told_of_the_stop(cluster, cause):
    worker = cluster.worker()
    with Session(cluster, worker, hello=MOVABLE) as session:
        worker.popen.terminate()
        session.await_drain()
        if cause == "second signal":
            worker.popen.terminate()
        elif cause != "time":
            session.send(client_state={"state": cause})
        failure = session.receive("failure")[0]
        assert (failure.message, failure.interrupted) == ("the worker is shutting down", True)
    assert worker.wait() == 0


@pytest.mark.parametrize("cause", ["WAITING", "REBUILDING", "FAILED", "refusal"])
def test_a_client_that_will_not_move_winds_down_for_good(cluster, cause):
    worker = cluster.worker(env=mock(sleep_ms=100_000))
    with Session(cluster, worker, hello=MOVABLE) as session:
        start_slow_run(session)
        worker.popen.terminate()
        number = session.await_drain()
        session.report(**({"refused_drain": number} if cause == "refusal" else {"state": cause}))
        session.heartbeat()
        session.report(state="SERVING")
        session.queue({"memory": {}})
        assert session.heartbeat().received == 3
        assert refusal(cluster, worker, **{**MOVABLE, "attempt": 2}).message == "the worker is shutting down"
        os.kill(worker.executors[0], signal.SIGKILL)
    assert worker.wait() == 0


# ---- Memory


@pytest.mark.parametrize("comes_back", [True, False])
def test_a_short_absence_keeps_the_memory(cluster, comes_back):
    worker = cluster.worker("--memory", "100M")
    with Session(cluster, worker) as newcomer:
        with Session(cluster, worker, hello=MOVABLE) as owner:
            assert not owner.allocate(1, 70 * MIB)
        worker.wait_for_log("is away")
        newcomer.queue({"allocate": {"buffer": 1, "size": 70 * MIB}})
        if comes_back:
            for _ in range(3):  # These give the claim time to be made.
                newcomer.heartbeat()
            with Session(cluster, worker, hello={**MOVABLE, "attempt": 2}) as back:
                assert back.welcome.session == owner.welcome.session
                assert "cannot allocate" in newcomer.finish()[0][0].refusal
        else:
            assert not newcomer.finish()[0][0].refusal
        assert ("needs the memory" in worker.log) != comes_back


def test_needs_are_placed_where_there_is_room(cluster):
    worker = cluster.worker("--memory", "100M,200M,300M", env=mock(devices=3))

    def devices_of(session):
        return [ready.total_bytes // (100 * MIB) - 1 for ready in session.readies]

    with Session(cluster, worker) as other:
        assert devices_of(other) == [0, 1, 2] and not other.allocate(1, 60 * MIB)
        for needs, devices in [([40], [0]), ([41], [2]), ([150, 10, 160, 0], [2, 1, 1, 2]), ([999], [2])]:
            with Session(cluster, worker, hello={"needs": [need * MIB for need in needs]}) as session:
                assert devices_of(session) == devices and session.doubles()
        with Session(cluster, worker, hello={**MOVABLE, "needs": [2**64 - 1] * 2}) as session:
            assert devices_of(session) == [2, 1]
            with Session(cluster, worker, hello={**MOVABLE, "attempt": 2, "needs": [0]}) as rewound:
                assert devices_of(rewound) == [2, 1]
                assert list(rewound.heartbeat().snapshot_room) == [300 * MIB, 200 * MIB]
    assert "at most 32 devices, not 33" in refusal(cluster, worker, needs=[0] * 33).message


def test_heartbeats_give_the_room_for_snapshots(cluster):
    worker = cluster.worker("--memory", "100M")
    with Session(cluster, worker) as first, Session(cluster, worker) as second:
        assert not first.allocate(1, 30 * MIB) and not second.allocate(1, 10 * MIB)
        first.do({"capture": {"region": first.region(30 * MIB), "runs": [0, 8 * MIB]}})
        assert list(first.heartbeat().snapshot_room) == [60 * MIB]
        assert list(second.heartbeat().snapshot_room) == [52 * MIB]


# ---- Commands that never return


def test_a_hung_command_is_shown(cluster):
    worker = cluster.worker(*METRICS, env=mock(devices=2, hang_after=0))
    with Session(cluster, worker) as session:
        start_slow_run(session)
        wait_for(lambda: scrape(worker)['device_command_seconds{device="ggml:Mock0"}'] > 0.5, "the command to age")
        assert [device["command_seconds"] > 0 for device in row(cluster, worker)["devices"]] == [True, False]
        os.kill(worker.executors[0], signal.SIGKILL)
        worker.wait_for_log("ended by signal 9")
    assert row(cluster, worker)["devices"][0]["command_seconds"] == 0


def test_the_compute_limit_ends_a_hung_command_and_no_wait(cluster):
    worker = cluster.worker(env=mock(hang_after=0))
    limit = {"compute_limit_ms": 1000}
    with Session(cluster, worker, hello=limit) as waiting, Session(cluster, worker, hello=limit) as hung:
        assert not waiting.allocate(1, 256)
        waiting.queue({"receive": {"region": waiting.region(4), "slot": 0}})
        start_slow_run(hung)
        failure = hung.receive("failure")[0]
        assert "ggml:Mock0" in failure.message and "TENSORWIRE_COMPUTE_TIMEOUT" in failure.message
        wait_for(lambda: len(worker.executors) == 1, "the executor to be killed")
        assert not failure.interrupted and waiting.heartbeat()


# ---- tensorwire drain


def test_drain_returns_when_the_clients_have_left(cluster):
    worker = cluster.worker()
    with Session(cluster, worker, hello=MOVABLE) as session:
        command = drain(cluster, worker.address)
        session.await_drain()
        session.report(state="REBUILDING")
        wait_for(lambda: "Waiting for 1 client " in command.output, "the command to wait")
        assert command.running
        session.send(goodbye={})
        assert "safe to switch it off" in command.succeed().output
    assert refusal(cluster, worker).drained
    assert "takes work again" in drain(cluster, "--undo", worker.address).succeed().output
    assert row(cluster, worker)["state"] == "up"


def test_drain_names_clients_that_cannot_move_and_changes_nothing(cluster):
    worker = cluster.worker()
    with Session(cluster, worker, hello=MOVABLE), Session(cluster, worker, release=HOSTILE):
        command = drain(cluster, worker.address)
        assert command.wait() == 1 and f"client 2 from 127.0.0.1 (Tensorwire {ESCAPED}) cannot move" in command.log
    assert "client 1" not in command.log and "draining" not in worker.log


@pytest.mark.parametrize("cause", ["refusal", "WAITING", "rewind"])
def test_a_drain_that_cannot_succeed_is_undone(cluster, cause):
    worker = cluster.worker()
    with Session(cluster, worker, hello=MOVABLE) as session, contextlib.ExitStack() as stack:
        command = drain(cluster, worker.address)
        number = session.await_drain()
        if cause == "refusal":
            session.report(state="SERVING", refused_drain=number, refusal=HOSTILE)
        elif cause == "rewind":
            stack.enter_context(Session(cluster, worker, hello={**MOVABLE, "attempt": 2, "can_move": False}))
        else:
            session.report(state=cause, detail=HOSTILE)
        assert command.wait() == 1 and ("recovery off" if cause == "rewind" else ESCAPED) in command.log
        assert not ask(cluster, worker).draining and "safe" not in command.output


def test_a_drain_outlives_its_command_and_can_be_undone_by_another(cluster):
    worker = cluster.worker()
    with Session(cluster, worker, hello=MOVABLE) as session:
        interrupted = drain(cluster, worker.address)
        number = session.await_drain()
        assert interrupted.stop() != 0 and ask(cluster, worker).draining
        overruled = drain(cluster, worker.address)
        session.await_drain(after=number)
        drain(cluster, "--undo", worker.address).succeed()
        assert overruled.wait() == 1 and "has undone the drain" in overruled.log


def test_drain_needs_the_key_and_a_worker(cluster):
    cluster.worker()
    stranger = cluster.worker("--key-file", cluster.folder / "other-key")
    for address, message in [(stranger.address, "refused the key"), (f"127.0.0.1:{free_port()}", "nothing listens")]:
        command = drain(cluster, address)
        assert command.wait() == 69 and message in command.log
    assert "draining" not in stranger.log
    drain(cluster, "--key-file", cluster.folder / "other-key", stranger.address).succeed()

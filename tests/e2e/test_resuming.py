"""The protocol's side of recovery, and recovery without llama.cpp. Both suit the sanitizers."""

import struct

import pytest

from tests.cluster import wait_for
from tests.e2e import llama
from tests.e2e.storm import CLIENT, Storm
from tests.e2e.wire import Connection, Session, SessionEnded

TICKET = {"protocol": 1, "ticket": bytes(range(16)), "grace_ms": 60_000}


def reconnect(cluster, worker, **hello):
    connection = Connection(worker.address, cluster.key_file)
    connection.send(hello={**TICKET, **hello})
    return connection


def test_what_the_client_missed_is_sent_again_and_nothing_runs_twice(cluster):
    worker = cluster.worker()
    with Session(cluster, worker, hello={**TICKET, "attempt": 1}) as s:
        assert not s.allocate(1, 256)
        s.write(struct.pack("f", 3))
        s.define([s.tensor(1), s.tensor(1, op="SQR", src=[2], view=2)])
        s.run()
        assert s.read(4) == struct.pack("f", 9)
    # It had a Ready and five replies, and claims to have missed the last.
    with reconnect(cluster, worker, attempt=2, resume=True, received=5) as again:
        welcome = again.receive("welcome")[0]
        assert (welcome.session, welcome.received) == (s.welcome.session, 5)
        assert again.receive("reply")[1] == struct.pack("f", 9)


def test_a_rewound_session_has_only_the_buffers_that_it_retains(cluster):
    worker = cluster.worker()
    with Session(cluster, worker, hello={**TICKET, "attempt": 1}) as first:
        assert not first.allocate(1, 256) and not first.allocate(2, 256)
        first.write(b"kept")
        first.finish()
        first.queue({"receive": {"region": first.region(4), "slot": 0}})  # waits for good
        with Session(cluster, worker, hello={**TICKET, "attempt": 2}) as s:
            assert s.welcome.session == first.welcome.session and s.welcome.token != first.welcome.token
            s.do({"retain": {"buffers": [1]}})
            assert s.read(4) == b"kept"
            with pytest.raises(SessionEnded, match="unknown buffer 2"):
                s.read(4, buffer=2)


def test_a_rewind_gives_back_the_room_for_early_deliveries(cluster):
    worker = cluster.worker()
    for attempt in (1, 2):
        with Session(cluster, worker, hello={**TICKET, "attempt": attempt}) as s:
            s.do({"retain": {}})
            assert not s.allocate(1, 70 << 20)
            early, awaited = {"region": s.region(70 << 20), "slot": 1}, {"region": s.region(4), "slot": 0}
            s.do({"send": early}, {"send": awaited}, {"receive": awaited})


def test_a_late_hello_does_not_take_the_session(cluster):
    worker = cluster.worker()
    with Session(cluster, worker, hello={**TICKET, "attempt": 5}) as s, reconnect(cluster, worker, attempt=4) as late:
        late.send(goodbye={})
        with pytest.raises(SessionEnded, match="no session"):
            late.receive("welcome")
        assert s.doubles()


@pytest.mark.parametrize(
    ("hello", "message"), [({"ticket": bytes(16)}, "has given up this client's session"), ({"received": 9}, "claims")]
)
def test_a_resumption_that_cannot_be(cluster, hello, message):
    worker = cluster.worker()
    with (
        Session(cluster, worker, hello={**TICKET, "attempt": 1}),
        reconnect(cluster, worker, attempt=2, resume=True, **hello) as again,
        pytest.raises(SessionEnded, match=message),
    ):
        again.receive("welcome")


def test_absent_clients_are_few_and_their_grace_ends(cluster):
    worker = cluster.worker()
    for number in range(10):
        Session(cluster, worker, hello={**TICKET, "ticket": bytes([number]) * 16}).close()
    worker.wait_for_log("client 2 .* left")
    Session(cluster, worker, hello={**TICKET, "grace_ms": 1}).close()
    worker.wait_for_log("client 11 .* left")
    wait_for(lambda: len(worker.executors) <= 8, "the executors to end")
    assert "client 10 from 127.0.0.1 left" not in worker.log


def test_captured_bytes_are_those_of_their_moment(cluster):
    with Session(cluster, cluster.worker()) as s:
        assert not s.allocate(1, 256)
        s.write(b"abcdefgh")
        s.queue({"capture": {"region": s.region(8), "runs": [1, 2, 3, 1]}}, {"clear": {"buffer": 1}})
        assert [s.do({"fetch": {"size": size}})[1] for size in (2, 1, 0)] == [b"bc", b"g", b""]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ({"capture": {"runs": [1]}}, "empty, or not within"),
        ({"capture": {"runs": [0, 4, 2**64 - 4, 4]}}, "empty, or not within"),
        ({"capture": {"runs": [0, 129 << 20]}}, "past the limit of 128.0 MiB"),
        ({"fetch": {"size": 1}}, "with 0 captured"),
        ({"retain": {"buffers": [2**32 - 1]}}, "unknown buffer"),
    ],
)
def test_bad_commands(cluster, command, message):
    with Session(cluster, cluster.worker()) as s:
        assert not s.allocate(1, 129 << 20)
        if "capture" in command:
            command["capture"]["region"] = s.region(129 << 20)
        with pytest.raises(SessionEnded, match=message):
            s.do(command)


def test_a_storm_leaks_nothing(cluster, matrices):
    # Unconfined, so that LeakSanitizer can inspect the executors.
    storm = Storm(cluster, 1, "--no-sandbox")
    while len(storm.kinds) < 7:
        client = llama.workload(cluster, matrices, storm.hosts, rounds=150, env=CLIENT)
        wait_for(lambda: client.output, "the first round")  # noqa: B023
        while client.running and len(storm.kinds) < 7:
            storm.strike(client, "decode", lambda: client.running)  # noqa: B023
        client.succeed()
    storm.assert_nothing_is_left()

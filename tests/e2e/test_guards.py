"""Nothing that a client sends harms the worker or another client."""

import contextlib
import random
import socket
import struct
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from tests.cluster import BUILD, LLAMA, Cluster, hosting, wait_for
from tests.e2e import wire
from tests.e2e.wire import CHUNK, Session, SessionEnded

BYSTANDERS_BUFFER = 9
ENGINES = {"native": (), "ggml": hosting(LLAMA)}


@pytest.fixture(scope="module", params=ENGINES.values(), ids=ENGINES)
def shared(request, tmp_path_factory):
    """One worker takes all the abuse, while a bystander's session stays open."""
    cluster = Cluster(tmp_path_factory.mktemp("guards"))
    # LeakSanitizer cannot work confined.
    worker = cluster.worker("--no-sandbox", *request.param, env={"TENSORWIRE_LOG": "debug"})
    with Session(cluster, worker) as bystander:
        assert not bystander.allocate(BYSTANDERS_BUFFER, 256)
        bystander.write(b"mine", buffer=BYSTANDERS_BUFFER)
        yield cluster, worker, bystander
    assert worker.stop() == 0
    cluster.close()
    assert "Sanitizer" not in worker.log and "runtime error" not in worker.log, worker.log


@pytest.fixture
def session(shared):
    cluster, worker, bystander = shared
    with Session(cluster, worker) as session:
        assert not session.allocate(1, 4096)
        yield session
    assert bystander.read(4, buffer=BYSTANDERS_BUFFER) == b"mine" and bystander.doubles()


def run_graph(session, *tensors):
    session.define(list(tensors))
    session.run()


def freed_buffer(s):
    s.define([s.tensor(4), s.tensor(4, op="SQR", src=[2], offset=64)])
    s.do({"release": {"buffer": 1}}, {"allocate": {"buffer": 1, "size": 64}}, {"run": {"program": 1}})


def row_out_of_range(s):
    s.write(struct.pack("i", 1 << 30), offset=1024)
    run_graph(
        s, s.tensor(4, 4), s.tensor(1, type_="i32", offset=1024), s.tensor(4, op="GET_ROWS", src=[3, 2], offset=2048)
    )


def raw(*frames):
    def send(s):
        s.socket.send_multipart(frames)
        s.finish()

    return send


def envelope(payload=b"", **body):
    return raw(wire.tw.Envelope(**body).SerializeToString(), payload)


def flood(s):
    s.queue({"receive": {"region": s.region(4)}})  # holds up what follows
    for _ in range(32):
        s.queue(payload=bytes(CHUNK))
    s.finish()


def stray_deliveries(s):
    for slot in range(140):
        s.send(bytes(CHUNK), delivery={"slot": slot})
    s.finish()


def too_many_cached_tensors(s):
    leaves = wire.tw.Graph(tensors=[s.tensor(1)]).SerializeToString() * 400_000
    for program in (1, 2, 3):
        s.define(wire.zstd_frame(leaves), program)
        s.finish()


def all_reduce(size=16, steps=(), **fields):
    return lambda s: s.do({"all_reduce": {"size": size, "steps": steps, **fields}})


def short_term(s):
    s.send(bytes(8), delivery={"slot": 0})
    all_reduce(steps=[{"size": 16, "terms": [1]}])(s)


ABUSES = {
    "an all-reduce past the limit": (all_reduce(2**32 - 4), "past the limit of 32.0 MiB or of 128 steps"),
    "too many steps": (all_reduce(steps=[{}] * 129), "or of 128 steps"),
    "too many terms": (all_reduce(steps=[{"size": 16, "terms": [0] * 17}]), "limit of 16 targets or terms"),
    "half a value": (all_reduce(6), "not of whole values"),
    "a step past the values": (all_reduce(steps=[{"start": 2**32 - 4, "size": 8}]), "range is not whole values within"),
    "an all-reduce larger than its region": (lambda s: all_reduce(region=s.region(8))(s), "another size than its"),
    "a short term": (short_term, "do not decode to 16 bytes"),
    "a bypass to nonsense": (envelope(bypass={"address": "a;b"}), "is not an address"),
    "a bypass without a token": (envelope(bypass={"address": "127.0.0.1:1"}), "token must have 16 bytes"),
    "unknown handle": (lambda s: s.read(4, buffer=2), "unknown buffer 2"),
    "another client's handle": (lambda s: s.read(4, buffer=BYSTANDERS_BUFFER), "unknown buffer 9"),
    "a handle past the table": (lambda s: s.do({"clear": {"buffer": 2**32 - 1}}), "unknown buffer"),
    "a range past the end": (lambda s: s.read(8, offset=4092), "past the end"),
    "an offset that wraps": (lambda s: s.read(8, offset=2**64 - 4), "past the end"),
    "a graph whose buffer was freed": (freed_buffer, "unknown program 1"),
    "shapes that do not fit": (
        lambda s: run_graph(s, s.tensor(4, 2), s.tensor(5, 2), s.tensor(2, 2, op="MUL_MAT", src=[3, 2], offset=512)),
        "MUL_MAT",
    ),
    "an unknown type": (lambda s: run_graph(s, s.tensor(4, type=200)), "type 200"),
    "an unknown op": (lambda s: run_graph(s, {**s.tensor(4), "op": 500}), "op 500"),
    "a missing node": (lambda s: run_graph(s, s.tensor(4, op="SQR", src=[2])), "not in the graph"),
    "a cycle": (lambda s: run_graph(s, s.tensor(4, op="SQR", src=[1])), "does not come before it"),
    "a short payload": (lambda s: s.do({"write": {"payload_size": 9}}, payload=b"1234"), "the message is short"),
    "a short envelope": (raw(b"\x2a\x10\x08", b""), "malformed Envelope"),
    "an envelope alone": (raw(b""), "has no place in a session"),
    "an empty command": (lambda s: s.do({}), "does not know the command"),
    "a command without its parts": (lambda s: s.do({"copy": {}}), "region is missing"),
    "a gap in the sequence": (envelope(batch={"sequence": 3}), "command 3 came where 2 was due"),
    "an unknown device": (envelope(batch={"device": 1, "sequence": 2}), "there is no device 1"),
    "a second hello": (envelope(hello={"protocol": 1}), "has no place in a session"),
    "a route that is not open": (
        lambda s: (s.do({"send": {"region": s.region(4), "route": 3}}), s.memory()),
        "route that is not open",
    ),
    "a route to nonsense": (envelope(route={"route": 1, "address": "a;b"}), "is not an address"),
    "an oversized envelope": (raw(bytes(200_000), b""), "past the limits of 128.0 KiB"),
    "too many envelopes": (raw(*[wire.tw.Envelope(delivery={}).SerializeToString(), b""] * 33), "at most 32 envelopes"),
    "too many commands": (lambda s: s.do(*[{"memory": {}}] * 257), "the limit is 256"),
    "too many buffers": (lambda s: s.allocate(65537, 64), "limit of 1 to 65536"),
    "too many programs": (lambda s: (s.define([], 4097), s.finish()), "limit of 1 to 4096"),
    "too many tensors": (
        lambda s: (
            s.define(wire.zstd_frame(wire.tw.Graph(tensors=[s.tensor(1)]).SerializeToString() * 524_289)),
            s.finish(),
        ),
        "past the limit of 524288",
    ),
    "too many cached tensors": (too_many_cached_tensors, "limit of 1048576 tensors"),
    "a graph that claims to be huge": (lambda s: (s.define(wire.zstd_frame(b"", 2**40)), s.finish()), "past the limit"),
    "batches past the window": (flood, "more than its window of 16.0 MiB"),
    "deliveries past the window": (stray_deliveries, "more than its window of 128.0 MiB"),
}


@pytest.mark.parametrize("name", ABUSES)
def test_abuse_ends_that_session_with_the_cause(session, name):
    abuse, cause = ABUSES[name]
    with pytest.raises(SessionEnded, match=cause):
        abuse(session)


def test_a_row_index_out_of_range_ends_that_session(shared, session):
    is_ggml = "offering ggml:CPU" in shared[1].log
    with pytest.raises(
        SessionEnded, match="the executor aborted: .*GGML_ASSERT" if is_ggml else "is not within 0 to 3"
    ):
        row_out_of_range(session)


def test_an_oversized_frame_closes_the_connection(session):
    session.socket.send(bytes(2 * CHUNK))
    assert session.was_disconnected()


def test_a_message_that_never_ends_closes_the_connection(session):
    """ZeroMQ sends a message only once it is complete, so this one is long rather than endless."""
    session.socket.send_multipart([bytes(CHUNK)] * 1000, copy=False)
    assert session.was_disconnected()


def test_a_handshake_that_never_ends_closes_the_connection(shared):
    _, worker, bystander = shared
    greeting = (b"\xff" + bytes(8) + b"\x7f\x03\x00CURVE").ljust(64, b"\0")
    with socket.create_connection(("127.0.0.1", worker.port)) as connection:
        connection.sendall(greeting + b"\x06" + CHUNK.to_bytes(8, "big") + bytes(20_000))
        worker.wait_for_log("past the limit of 16.0 KiB")
    assert bystander.doubles()


def test_bytes_that_are_not_zeromq(shared):
    _, worker, bystander = shared
    generator = random.Random(1)
    for greeting in [b"", b"\xff" + bytes(8) + b"\x7f\x03\x00CURVE", b"GET / HTTP/1.1\r\n\r\n", b"\x01\x00"] * 10:
        with socket.create_connection(("127.0.0.1", worker.port)) as connection, contextlib.suppress(ConnectionError):
            connection.sendall(greeting + generator.randbytes(generator.randrange(2000)))
    assert bystander.doubles() and "client 0" not in worker.log


def test_a_delivery_needs_the_sessions_token(shared, session):
    cluster, worker, _ = shared
    session.queue({"receive": {"region": session.region(4), "slot": 5}})
    with wire.Connection(worker.address, cluster.key_file) as peer:
        peer.send(b"evil", delivery={"slot": 5})
        peer.send(probe={"token": bytes(16)})
        with pytest.raises(SessionEnded, match="no session has that token"):
            peer.receive("probe")
        peer.send(probe={"token": session.welcome.token})
        peer.receive("probe")
        peer.send(b"good", delivery={"slot": 5})
        assert session.read(4) == b"good"


def test_a_peers_text_stays_text_in_the_log(shared):
    cluster, worker, _ = shared
    Session(cluster, worker, release="1\nrpc-worker: forged\x1b[2J").close()
    assert "1\\x0arpc-worker: forged\\x1b[2J" in worker.log and "\x1b" not in worker.log


@pytest.mark.parametrize("engine", ENGINES)
def test_mutated_graphs_are_refused_or_end_only_their_own_executor(cluster, engine):
    worker = cluster.worker(*ENGINES[engine], env={"ASAN_OPTIONS": "handle_segv=0:handle_sigfpe=0"})
    lines = subprocess.run([BUILD / "bin/tw-mutants", "100"], check=True, capture_output=True, text=True).stdout
    outcomes = Counter()
    with Session(cluster, worker) as bystander:
        for line in lines.splitlines():
            *sizes, valid, mutated = line.split()
            with Session(cluster, worker) as session:
                for buffer, size in enumerate(map(int, sizes), 1):
                    assert not size or not session.allocate(buffer, size)
                session.define(bytes.fromhex(valid), 1)
                session.run(1)
                try:
                    session.define(bytes.fromhex(mutated), 2)
                    session.run(2)
                    outcomes["ran"] += 1
                except SessionEnded as ending:
                    outcomes["crashed" if "the executor" in str(ending) else "refused"] += 1
        assert bystander.doubles()
    assert outcomes["ran"] > 10 and outcomes["refused"] > 30 and outcomes["crashed"] < 10


def test_executors_are_confined_unless_that_is_switched_off(cluster):
    for options, confined in [((), True), (("--no-sandbox",), False)]:
        worker = cluster.worker(*options)
        with Session(cluster, worker) as session:
            filters = [
                Path(f"/proc/{pid}/status").read_text().split("Seccomp_filters:")[1].split()[0]
                for pid in (worker.pid, *worker.executors)
            ]
            assert (int(filters[1]) > int(filters[0])) == confined and session.doubles()
        wait_for(lambda: not worker.executors, "the executor to end")  # noqa: B023

"""A traced run on an engine that can time its kernels has a span for each."""

import itertools
import json
import struct

import pytest

from tests.cluster import LLAMA, hosting, seeing
from tests.e2e import llama
from tests.e2e.fake_gpus import fake
from tests.e2e.wire import Session, tw

RUN = {"run": {"program": 1}}
ENVELOPE_LIMIT = 128 << 10


def traced(session, *commands):
    """The replies to a traced batch."""
    session.queue(*commands, tracing={"sent": 1})
    replies = [session.receive("reply")[0]]
    while replies[-1].completed < session.sequence - 1:
        replies.append(session.receive("reply")[0])
    return replies


def spans_of(replies, kind):
    return [span for reply in replies for span in reply.spans if span.kind == kind]


def define_chain(session, ops, names):
    assert not session.allocate(1, 128)
    session.write(struct.pack("2f", 1, 2))
    steps = enumerate(zip(ops, names, strict=True), 1)
    nodes = [session.tensor(2, op=op, src=[2], offset=at % 2 * 64, name=name) for at, (op, name) in steps]
    session.define([session.tensor(2), *nodes])
    session.finish()


@pytest.mark.parametrize("skew", [0, -1000, 1000])
def test_thousands_of_kernels_arrive_in_a_row_within_their_run(cluster, gpus, skew):
    names = [b"%063d" % number for number in range(5001)]
    with Session(cluster, gpus.worker(env=fake("cuda", skew_ms=skew))) as s:
        define_chain(s, ["UNARY.NEG"] * len(names), names)
        refused = [{"allocate": {"buffer": 2, "size": 1 << 60}}] * 255
        replies = traced(s, *refused, RUN)
        assert s.read(8, offset=64) == struct.pack("2f", -1, -2)
    assert sum(len(reply.answers) for reply in replies) == 255
    assert max(reply.ByteSize() for reply in replies) < ENVELOPE_LIMIT
    kernels, (run,) = spans_of(replies, tw.Span.KERNEL), spans_of(replies, tw.Span.COMPUTE)
    assert [(kernel.op, kernel.tensor) for kernel in kernels] == [(b"UNARY.NEG", name) for name in names]
    edges = [run.start, *itertools.chain(*((kernel.start, kernel.end) for kernel in kernels)), run.end]
    assert edges == sorted(edges)


def test_a_node_that_falls_back_has_a_span_too(cluster, gpus):
    with Session(cluster, gpus.worker(env=fake("vulkan") | seeing(LLAMA))) as s:
        assert not s.allocate(1, 4096)
        s.write(struct.pack("2f", 1, 2))
        tensors = s.chain(["SQR", "NARROW", "DUP"], 1024)
        s.define([tensor | {"name": name} for tensor, name in zip(tensors, [b"", b"a", b"b", b"c"], strict=True)])
        s.finish()
        kernels = spans_of(traced(s, RUN), tw.Span.KERNEL)
        assert struct.unpack("2f", s.read(8, offset=3072)) == pytest.approx((1, 4), abs=0.1)
        s.queue(RUN)
        assert not s.receive("reply")[0].spans
    assert [(k.op, k.tensor) for k in kernels] == [(b"SQR", b"a"), (b"DUP on the CPU", b"b"), (b"DUP", b"c")]


def test_an_engine_that_cannot_time_kernels_reports_the_run_alone(cluster):
    with Session(cluster, cluster.worker(*hosting(LLAMA))) as s:
        define_chain(s, ["SQR"], [b"a"])
        assert [span.kind for span in traced(s, RUN)[0].spans] == [tw.Span.WIRE, tw.Span.COMPUTE]


def test_kernels_are_children_of_compute_in_the_file(cluster, gpus, matrices):
    trace = cluster.folder / "trace.json"
    workers = [gpus.worker(env=fake("cuda")), cluster.worker(*hosting(LLAMA))]
    llama.workload(cluster, matrices, workers, rounds=2, env={"TENSORWIRE_TRACE": trace}).succeed()
    events = json.loads(trace.read_text())
    kernels = [event for event in events if event.get("cat") == "kernel"]
    runs = [event for event in events if event["name"] == "compute"]
    assert "MUL_MAT" in {kernel["name"] for kernel in kernels}
    assert len({kernel["pid"] for kernel in kernels}) == 1 and len({run["pid"] for run in runs}) == 2

    def holds(run, kernel):
        is_within = run["ts"] <= kernel["ts"] and kernel["ts"] + kernel["dur"] <= run["ts"] + run["dur"] + 1e-4
        return is_within and (run["pid"], run["tid"]) == (kernel["pid"], kernel["tid"])

    assert all(sum(holds(run, kernel) for run in runs) == 1 and "tensor" in kernel["args"] for kernel in kernels)

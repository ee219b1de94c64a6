import pytest
import zmq

from tests.cluster import LLAMA, LLAMA_1, hosting, mock, seeing
from tests.e2e import llama, recent_ops, wire
from tests.e2e.altered import altered_ggml


def using(ggml):
    return {"LD_PRELOAD": ggml / "lib/libggml-base.so.0"}


RENAMED = ("RMS_NORM", "RMS_NORX")
NEWER = ("0.12.0", "9.99.0")


def test_an_op_that_the_worker_lacks_is_declined(cluster, model):
    worker = cluster.worker(*hosting(altered_ggml(cluster, "worker", RENAMED)))
    client = llama.assert_same(cluster, model("DENSE"), [worker], "-ub", 16).process
    assert client.log.count("lacks RMS_NORM") == 1 and client.counts()[0]["runs"] > 40


def test_an_op_that_we_do_not_know_crosses_between_equal_releases(cluster, model):
    future = altered_ggml(cluster, "future", RENAMED, NEWER)
    client = llama.assert_same(cluster, model("DENSE"), [cluster.worker(*hosting(future))], env=using(future)).process
    assert "with ggml 9.99.0" in client.log and "lacks" not in client.log and client.counts()[0]["runs"] == 2


def test_it_does_not_cross_between_different_releases(cluster, model):
    worker = cluster.worker(*hosting(altered_ggml(cluster, "worker", RENAMED, NEWER)))
    env = using(altered_ggml(cluster, "client", RENAMED))
    client = llama.assert_same(cluster, model("DENSE"), [worker], "-ub", 16, env=env).process
    assert "lacks RMS_NORX" in client.log and client.log.count("knows what changed only up to 1.0") == 1
    with (
        wire.Session(cluster, worker, ggml="0.12.0") as other,
        wire.Session(cluster, worker, ggml=other.ready.ggml) as same,
    ):
        assert same.ops.keys() - other.ops.keys() == {"RMS_NORX"}
        assert not [name for name in same.ops if "CUSTOM" in name]


def test_ops_are_matched_by_name_not_by_number(cluster, model):
    renamed = altered_ggml(cluster, "renamed", ("MUL_MAT_ID", "MUL_MAT_XX"), ("RMS_NORM", "RMS_XXXX"))
    worker = cluster.worker(*hosting(LLAMA))
    with wire.Session(cluster, worker) as session:
        # The wire's numbers are not ggml's, where SILU is no op of its own, so every run maps them both ways.
        assert "UNARY" not in session.ops and session.ops["UNARY.SILU"] > session.ops["OPT_STEP_SGD"]
    client = llama.assert_same(cluster, model("MOE"), [worker], "-ub", 16, env=using(renamed)).process
    assert "lacks MUL_MAT_XX" in client.log and "lacks RMS_XXXX" in client.log


def test_revisions_follow_the_workers_ggml(cluster):
    def described(ggml):
        with wire.Session(cluster, cluster.worker(*hosting(ggml))) as session:
            ops = {op.name: op for op in session.ready.ops}
            return ops["GATED_DELTA_NET"].revision, ops["ROPE"].params, ops["SSM_SCAN"].params

    assert described(LLAMA) == (2, 15, 0)
    assert described(altered_ggml(cluster, "later", ("0.12.0", "0.21.0"))) == (3, 16, 1)
    assert described(LLAMA_1) == (4, 16, 1)


@pytest.mark.parametrize(
    ("options", "env", "declined"),
    [
        (hosting(LLAMA_1), {}, ()),
        (hosting(LLAMA), {}, recent_ops.BEYOND_OLD_GGML),
        ((), mock(LLAMA), recent_ops.BEYOND_OLD_GGML),
        ((), {}, ()),
        ((), seeing(LLAMA), ()),
        ((), seeing(LLAMA_1), ()),
    ],
    ids=["ggml 1.0", "ggml 0.12", "a GPU of 0.12", "native", "native beside 0.12", "native beside 1.0"],
)
def test_recent_forms_of_ops_are_computed_rightly_or_declined_aloud(cluster, options, env, declined):
    recent_ops.assert_declines(cluster, cluster.worker(*options, env=env), declined)


def test_a_client_that_counts_on_every_snapshot_keeps_them_from_ggml_1(cluster):
    older = cluster.folder / "libggml-base.so.1"
    older.write_bytes((LLAMA_1 / "lib" / older.name).read_bytes().replace(b"1.0.0\0", b"0.21.\0"))
    outcomes, log = recent_ops.try_all(cluster, cluster.worker(*hosting(LLAMA_1)), {"LD_PRELOAD": older})
    assert outcomes["snapshots"] == "declined" and "lacks GATED_DELTA_NET with every snapshot" in log


def test_a_device_that_wants_room_where_ggml_1_allows_none(cluster, model):
    worker = cluster.worker(env=mock(LLAMA, scratch="MUL"))
    llama.assert_close(cluster, model("DENSE"), [worker], "-fa", "off", llama=LLAMA_1)
    assert "lacks scratch space for MUL" in worker.log


@pytest.mark.parametrize(("protocol", "advice"), [(0, "upgrade the client"), (2, "upgrade the worker")])
def test_a_worker_refuses_another_protocol(cluster, protocol, advice):
    with wire.Connection(cluster.worker().address, cluster.key_file) as connection:
        connection.send(hello={"protocol": protocol, "release": "7.7.7"})
        with pytest.raises(wire.SessionEnded, match=rf"7\.7\.7\) speaks protocol {protocol} .* protocol 1; {advice}"):
            connection.receive("welcome")


def test_a_client_refuses_another_protocol(cluster):
    with zmq.Context.instance().socket(zmq.ROUTER) as worker:
        worker.rcvtimeo = 60_000
        address = f"127.0.0.1:{worker.bind_to_random_port('tcp://127.0.0.1')}"
        client = cluster.client("--insecure", "llama-completion", "--rpc", address, "--list-devices")
        welcome = wire.tw.Envelope(welcome={"protocol": 2, "release": "7.7.7\x1b[2J"})
        worker.send_multipart([worker.recv_multipart()[0], welcome.SerializeToString(), b""])
        assert client.wait() == 69
    assert "speaks protocol 1 and the worker (Tensorwire 7.7.7\\x1b[2J) protocol 2; upgrade the client" in client.log

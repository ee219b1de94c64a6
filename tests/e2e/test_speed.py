"""What makes it fast, as counts of messages, waits and bytes. tests/bench measures the times."""

import json

import pytest

from tests.cluster import mock
from tests.e2e import llama

pytestmark = llama.both_releases


def per_token(cluster, path, places, *options, more=100):
    """What that many more tokens cost each worker, divided by their number."""
    llama.generate(cluster, path, places, 1, *options).succeed()  # fills the cache
    short, long = (
        llama.generate(cluster, path, places, tokens, *options, env=llama.NO_CHECKPOINTS).succeed().counts()
        for tokens in (10, 10 + more)
    )
    return [{name: (b[name] - a[name]) / more for name in a} for a, b in zip(short, long, strict=True)]


@pytest.mark.parametrize("preset", ["DENSE", "MOE"])
def test_a_steady_token_is_one_message_per_worker_and_one_wait(cluster, model, preset):
    costs = per_token(cluster, model(preset), cluster.workers(3))
    assert [cost["waits"] for cost in costs] == [0, 0, 1]
    assert costs[0]["received"] < 4 and costs[1]["received"] < 4  # heartbeats, and no replies
    for cost in costs:
        assert (cost["runs"], cost["graphs"], cost["patches"], cost["queries"]) == (1, 0, 0, 0)
        # A client that loses the processor in the middle of a token sends what it has.
        assert 0.8 < cost["messages"] < 1.3


def test_a_recurrent_model_waits_once_although_llama_cpp_visits_each_worker_twice(cluster, model):
    costs = per_token(cluster, model("RECURRENT"), cluster.workers(2))
    assert [(cost["waits"], cost["graphs"], cost["patches"]) for cost in costs] == [(0, 0, 0), (1, 0, 0)]


def test_two_devices_of_a_worker_share_the_message_and_copy_locally(cluster, model):
    (cost,) = per_token(cluster, model("DENSE"), [cluster.worker(env=mock(cluster.llama, devices=2))])
    assert (cost["runs"], cost["waits"], cost["relayed"]) == (2, 1, 0) and cost["messages"] < 1.3
    assert cost["received"] < 512 * 4 + 128  # the logits, and no activations


def test_outputs_come_back_in_one_wait(cluster, model):
    (cost,) = per_token(cluster, model("DENSE"), [cluster.worker()], "--backend-sampling")
    assert cost["waits"] == 1


def test_start_up_takes_few_round_trips(cluster, model):
    workers = [cluster.worker(), cluster.worker(env=mock(cluster.llama))]
    llama.generate(cluster, model("DEEP"), workers, 1).succeed()
    warm = llama.generate(cluster, model("DEEP"), workers, 1).succeed()
    assert all(counts["runs"] > 0 and counts["waits"] <= 70 for counts in warm.counts())


def test_alternating_batch_sizes_send_no_graph_after_warm_up(cluster, model):
    def graphs_sent(rounds):
        server = llama.Server(cluster, model("DENSE"), [cluster.worker()], "-np", 1, "--cache-ram", 0)
        for _ in range(rounds):
            server.complete([5, 6, 7, 8], 2)
        server.process.stop()
        (counts,) = server.process.counts()
        assert counts["runs"] >= 2 * rounds
        return counts["graphs"], counts["patches"]

    assert graphs_sent(20) == graphs_sent(2)


def test_a_longer_context_travels_as_a_small_patch(cluster, model):
    worker = cluster.worker()
    short, long = (
        llama.logits(cluster, model("DEEP"), [worker], "-ub", 64, prompt="x" * (tokens - 1)).process.counts()[0]
        for tokens in (256, 1280)
    )
    assert (long["graphs"], long["patches"]) == (short["graphs"], short["patches"] + 4)
    assert (long["graph_bytes"] - short["graph_bytes"]) / 4 < short["graph_bytes"] / 10


@pytest.mark.parametrize("attention", ["on", "off"])
def test_masks_travel_compressed(cluster, model, attention):
    first, second = cluster.workers(2)
    link = cluster.relay(second.port)  # what the first worker sends to the second passes here too
    llama.logits(cluster, model("DENSE"), [first, link])
    before = link.bytes_in
    llama.assert_undisturbed(cluster, model("DENSE"), [first, link], "-fa", attention, prompt="x" * 1023)
    masks = (512 * 512 + 512 * 1024) * 2
    all_else = 1024 * (128 * 4 + 4 + 8 + 8 * (1 if attention == "on" else 64) + 4)  # activations, positions and indices
    assert link.bytes_in - before < all_else + masks / 20


def compute_spans(cluster, path, places, *options):
    """Each device's (start, end) of computing a prompt of eight micro-batches, from the trace."""
    trace = cluster.folder / "trace.json"
    prompt = ("-p", 512, "-n", 0, "-ub", 64, "-r", 1, "--no-warmup")
    llama.start(cluster, "llama-bench", path, places, *prompt, *options, env={"TENSORWIRE_TRACE": trace}).succeed()
    events = json.loads(trace.read_text())
    assert {"compute", "wire", "wait"} <= {event["name"] for event in events}
    names = {event["args"]["name"] for event in events if event["name"] == "process_name"}
    assert names == {"client", *(place.address for place in places)}
    spans = {}
    for event in events:
        if event["name"] == "compute":
            spans.setdefault(event["tid"], []).append((event["ts"], event["ts"] + event["dur"]))
    return [spans[device] for device in sorted(spans)]


@pytest.mark.parametrize("options", [(), ("-ot", "nothing=CPU")])
@pytest.mark.parametrize(("workers", "devices"), [(2, 1), (1, 2)])
def test_micro_batches_overlap(cluster, model, workers, devices, options):
    places = cluster.workers(workers, env=mock(cluster.llama, devices=devices, pace_us=400))
    first, second = compute_spans(cluster, model("DENSE"), places, *options)
    assert len(first) == len(second) == 8
    # The first device starts on each micro-batch before the second has finished the one before.
    assert all(ahead[0] < behind[1] for ahead, behind in zip(first[1:], second, strict=False))

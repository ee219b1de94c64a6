from tests.cluster import BUILD, LLAMA, hosting, mock, rpc


def run_plugin_suite(cluster, places):
    process = cluster.client(BUILD / "bin/tw-plugin-test", env={"TENSORWIRE_RPC": rpc(places)}).succeed(500)
    assert "FAILED" not in process.output and "passed" in process.output
    return process


def start_workers(cluster):
    """The suite looks at what ggml's own CPU does with a graph, so the first worker hosts it."""
    return [cluster.worker(*hosting(LLAMA)), cluster.worker(), cluster.worker(env=mock(devices=2))]


def test_the_plugin_suite(cluster):
    process = run_plugin_suite(cluster, start_workers(cluster))
    assert [counts["relayed"] for counts in process.counts()] == [0, 0, 0]
    assert "cannot allocate 100.0 TiB on CPU, which has" in process.log


def test_the_plugin_suite_with_copies_relayed_through_the_client(cluster):
    workers = start_workers(cluster)
    process = run_plugin_suite(cluster, [cluster.relay(worker.port, "--max-connections", 1) for worker in workers])
    assert all(counts["relayed"] > 0 for counts in process.counts())

import socket
import socketserver
import threading

import pytest

from tests.cluster import LLAMA_1, free_port
from tests.e2e import llama


@pytest.fixture
def release():
    return LLAMA_1


def list_devices(cluster, addresses, env=None):
    client = cluster.client("llama-completion", "--rpc", addresses, "--list-devices", env=env)
    client.wait()
    return client


def devices(client):
    return [line.split(" (")[0].strip() for line in client.succeed().output.splitlines() if "RPC" in line]


@llama.both_releases
def test_a_host_name_spaces_and_a_trailing_comma(cluster):
    first, second = cluster.workers(2)
    client = list_devices(cluster, f"localhost:{first.port}, {second.address} ,")
    assert devices(client) == [f"RPC0: localhost:{first.port}", f"RPC1: {second.address}"]


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.skipif(not has_ipv6(), reason="this machine has no IPv6 loopback")
def test_a_worker_listens_on_ipv4_and_ipv6_by_default(cluster):
    port = cluster.start_worker("--port", 0).listening().port
    for address in [f"[::1]:{port}", f"127.0.0.1:{port}"]:
        assert devices(list_devices(cluster, address)) == [f"RPC0: {address}"]


def test_no_port_means_50052(cluster):
    cluster.start_worker("--host", "127.0.0.77").listening()
    assert devices(list_devices(cluster, "127.0.0.77")) == ["RPC0: 127.0.0.77:50052"]


def test_the_same_worker_twice_counts_once(cluster):
    worker = cluster.worker()
    client = list_devices(cluster, f"{worker.address},{worker.address},localhost:{worker.port}")
    assert devices(client) == [f"RPC0: {worker.address}"]
    assert f"localhost:{worker.port} is the same worker as {worker.address}" in client.log


def test_a_client_started_together_with_its_worker(cluster):
    port = free_port()
    client = cluster.client("llama-completion", "--rpc", f"127.0.0.1:{port}", "--list-devices")
    cluster.worker("--port", port)
    assert devices(client) == [f"RPC0: 127.0.0.1:{port}"]


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("127.0.0.1:99999", "the port must be a number from 1 to 65535"),
        (":50052", "the host is missing"),
        ("http://127.0.0.1:50052", "not a URL"),
        ("127.0.0.1:1 127.0.0.1:2", "separate workers with commas"),
    ],
)
def test_a_malformed_address(cluster, address, cause):
    client = list_devices(cluster, address)
    assert client.wait() == 78 and f"'{address}' is not an address" in client.log and cause in client.log


@llama.both_releases
def test_nothing_listens_and_nothing_runs_locally(cluster, model):
    address = f"127.0.0.1:{free_port()}"
    command = (cluster.llama / "bin/llama-completion", "-m", model("DENSE"), "-p", "Hi", "-n", 4)
    client = cluster.client(*command, "--rpc", f"{cluster.worker().address},{address}")
    assert client.wait() == 69 and f"worker {address}: nothing listens there" in client.log and not client.output


class LikeUpstream(socketserver.BaseRequestHandler):
    """llama.cpp's rpc-server reads one byte, and hangs up unless it is its own greeting."""

    def handle(self):
        self.request.recv(1)


@pytest.mark.parametrize("busy", [False, True])
def test_llama_cpps_own_rpc_server(cluster, busy):
    with socketserver.TCPServer(("127.0.0.1", 0), LikeUpstream) as server:
        if not busy:
            threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{server.server_address[1]}"
        client = list_devices(cluster, address, env={"TENSORWIRE_TIMEOUT": 2})
        if not busy:
            server.shutdown()
    assert client.wait() == 69 and f"worker {address}" in client.log and "llama.cpp's own rpc-server" in client.log


def test_activations_go_from_worker_to_worker(cluster, model):
    counts = llama.assert_undisturbed(
        cluster, model("DENSE"), cluster.workers(3), prompt=8 * llama.PROMPT
    ).process.counts()
    activations = 8 * len(llama.PROMPT) * 128 * 4
    assert all(worker["relayed"] == 0 for worker in counts)
    assert counts[0]["received"] < activations / 10 and counts[1]["received"] < activations / 10


def test_workers_that_cannot_reach_each_other_are_relayed_with_one_warning(cluster, model):
    links = [cluster.relay(worker.port, "--max-connections", 1) for worker in cluster.workers(3)]
    client = llama.assert_undisturbed(cluster, model("DENSE"), links, "-ub", 8).process
    assert [worker["relayed"] > 0 for worker in client.counts()] == [True, True, False]
    assert client.log.count("tensorwire: warning:") == 1 and "--advertise" in client.log


def test_advertise_mends_it(cluster, model):
    first, second = cluster.worker(), cluster.worker("--advertise", "localhost")
    client = llama.assert_undisturbed(
        cluster, model("DENSE"), [first, cluster.relay(second.port, "--max-connections", 1)]
    ).process
    assert client.counts()[0]["relayed"] == 0 and "tensorwire: warning:" not in client.log


def test_an_address_that_leads_to_another_worker_delivers_nothing_there(cluster, model):
    first = cluster.worker()
    client = llama.assert_undisturbed(
        cluster, model("DENSE"), [first, cluster.worker("--advertise", first.address)]
    ).process
    assert client.counts()[0]["relayed"] > 0 and "leads to another worker" in client.log

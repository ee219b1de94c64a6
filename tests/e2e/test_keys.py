import stat

import pytest
import zmq

from tests.cluster import TENSORWIRE
from tests.e2e import llama, wire


def keygen(cluster, *words):
    return cluster.start(TENSORWIRE, "keygen", *words)


def new_key(cluster, name):
    keygen(cluster, cluster.folder / name).succeed()
    return cluster.folder / name


def assert_refused(cluster, matrices, worker, env, cause):
    client = llama.workload(cluster, matrices, [worker], env=env)
    assert client.wait() == 69 and f"worker {worker.address}: {cause}" in client.log
    assert "connected" not in worker.log and not worker.executors


def test_workers_that_start_at_once_make_one_private_key_and_never_print_it(cluster, matrices):
    workers = cluster.workers(4)
    assert sum("created the cluster key" in worker.log for worker in workers) == 1
    assert stat.S_IMODE(cluster.key_file.stat().st_mode) == 0o600 and list(cluster.key_file.parent.iterdir()) == [
        cluster.key_file
    ]
    client = llama.workload(cluster, matrices, workers).succeed()
    assert all(counts["relayed"] == 0 for counts in client.counts())
    secret = cluster.key_file.read_text().strip()[-64:]
    assert not any(secret[:16] in process.log for process in [*workers, client])


def test_a_missing_key(cluster, matrices):
    missing = {"TENSORWIRE_KEY_FILE": cluster.folder / "none"}
    assert_refused(
        cluster, matrices, cluster.worker(), missing, "it requires the cluster key, and there is no key file"
    )


def test_a_wrong_key(cluster, matrices):
    assert_refused(
        cluster, matrices, cluster.worker(), {"TENSORWIRE_KEY_FILE": new_key(cluster, "other")}, "it refused the key in"
    )


def test_knowing_the_workers_public_key_is_not_enough(cluster):
    worker = cluster.worker()
    with wire.Connection(worker.address, cluster.key_file, caller=zmq.curve_keypair()):
        worker.wait_for_log("refused .*, which does not hold the cluster key")
    assert not worker.executors


def test_nothing_downgrades_by_itself(cluster, matrices):
    assert_refused(
        cluster, matrices, cluster.worker(), {"TENSORWIRE_INSECURE": 1}, "it requires the cluster key, and this side"
    )
    assert_refused(cluster, matrices, cluster.worker("--insecure"), {}, "it runs with --insecure")


def test_insecure_on_both_sides_works_with_a_warning(cluster, matrices):
    workers = [cluster.start_worker("--insecure", "--port", 0).listening() for _ in range(2)]
    client = llama.workload(cluster, matrices, workers, env={"TENSORWIRE_INSECURE": 1}).succeed()
    assert all("warning: --insecure" in process.log for process in [*workers, client])
    assert "listening on 127.0.0.1:" in workers[0].log and not cluster.key_file.exists()


def test_rotation(cluster, matrices):
    keygen(cluster).succeed()
    keygen(cluster, "--add").succeed()
    old, new = cluster.key_file.read_text().split()
    (cluster.folder / "rotated").write_text(f"{new}\n{old}\n")
    (cluster.folder / "old").write_text(old)
    rotated = cluster.worker("--key-file", cluster.folder / "rotated")
    assert_refused(cluster, matrices, rotated, {"TENSORWIRE_KEY_FILE": cluster.folder / "old"}, "it refused the key")
    client = llama.workload(cluster, matrices, [cluster.worker(), rotated, cluster.worker()]).succeed()
    assert all(counts["relayed"] == 0 for counts in client.counts())


@pytest.mark.parametrize("form", ["{}", "{}\r\n", "\N{BYTE ORDER MARK}{}\n", "# mine\n\n  {}  \n\n"])
def test_a_key_file_as_people_save_it(cluster, matrices, form):
    worker = cluster.worker()
    (cluster.folder / "copy").write_bytes(form.format(cluster.key_file.read_text().strip()).encode())
    llama.workload(cluster, matrices, [worker], env={"TENSORWIRE_KEY_FILE": cluster.folder / "copy"}).succeed()


def test_keygen_never_overwrites(cluster):
    path = new_key(cluster, "key")
    before = path.read_text()
    again = keygen(cluster, path)
    assert again.wait() == 1 and "exists" in again.log and path.read_text() == before

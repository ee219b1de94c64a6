import os
import pty
import re
import shutil
import subprocess

import pytest

from tests.cluster import LLAMA_1, TENSORWIRE, memory_of, rpc, seeing, using, wait_for
from tests.e2e import llama
from tests.e2e.llama import MIB


@pytest.fixture
def release():
    return LLAMA_1


@pytest.fixture
def weights(model):
    return model("ROWS_896")


def bytes_sent(run):
    return sum(counts["sent"] for counts in run.process.counts())


def load(cluster, path, places, *options):
    return llama.assert_undisturbed(cluster, path, places, *options, prompt="Hi")


@llama.both_releases
def test_weights_stream_to_all_workers_at_once(cluster, model):
    links = [cluster.relay(worker.port, "--mbit", 80) for worker in cluster.workers(2)]
    llama.generate(cluster, model("SIZE_600MB", layers=6), links, 1)
    wait_for(lambda: links[1].bytes_in > 4 * MIB, "the second worker's weights")
    assert links[0].bytes_in < 50 * MIB  # of about 190


def test_a_slow_link_shows_progress_on_a_terminal(cluster, weights):
    links = [cluster.relay(worker.port, "--mbit", 60) for worker in cluster.workers(2)]
    screen, terminal = pty.openpty()
    command = [TENSORWIRE, "run", "llama-bench", "-m", weights, "--rpc", rpc(links), "-p", "0", "-n", "1"]
    environment = {name: str(value) for name, value in (cluster.environment | using(cluster.llama)).items()} | {
        "TERM": "xterm"
    }
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=terminal) as client:
        os.close(terminal)
        shown = b""
        with pytest.raises(OSError):  # how a terminal says that its last user has gone
            while True:
                shown += os.read(screen, 4096)
    assert client.returncode == 0
    for link in links:
        assert re.search(
            rf"{link.address} \[=* *\] [\d.]+ .iB of [\d.]+ MiB, [\d.]+ .iB/s, 0:\d\d left", shown.decode()
        )


def test_no_progress_goes_to_a_log_file(cluster, weights):
    assert "\x1b" not in load(cluster, weights, [cluster.relay(cluster.worker().port, "--mbit", 200)]).process.log


@pytest.mark.parametrize("options", [(), ("--no-mmap",)])
@llama.both_releases
def test_a_worker_that_has_the_file_is_sent_almost_nothing(cluster, weights, options):
    (cluster.folder / "models/deep down").mkdir(parents=True)
    shutil.copy(weights, cluster.folder / "models/deep down/renamed.gguf")
    (cluster.folder / "models/broken.gguf").write_bytes(weights.read_bytes()[:1000])
    # It is ggml that reads a worker's GGUF files.
    workers = cluster.workers(2, "--no-cache", "--models", cluster.folder / "models", env=seeing(cluster.llama))
    assert bytes_sent(load(cluster, weights, workers, *options)) < weights.stat().st_size / 100


def test_another_file_of_the_same_name_is_not_used(cluster, model, weights):
    (cluster.folder / "models").mkdir()
    shutil.copy(model("ROWS_896", seed=2), cluster.folder / "models" / weights.name)
    worker = cluster.worker("--no-cache", "--models", cluster.folder / "models", env=seeing(cluster.llama))
    assert bytes_sent(load(cluster, weights, [worker])) > 0.9 * weights.stat().st_size


@llama.both_releases
def test_a_changed_model_file_is_noticed(cluster, model, weights):
    path = shutil.copy(weights, cluster.folder)
    other = model("ROWS_896", seed=2).read_bytes()
    worker = cluster.worker()
    assert load(cluster, path, [worker]).process.counts()[0]["hashed"] > 0
    assert load(cluster, path, [worker]).process.counts()[0]["hashed"] == 0
    times = os.stat(path)
    with open(path, "r+b") as file:
        file.write(other)
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))  # same inode, size and modification time
    assert load(cluster, path, [worker]).process.counts()[0]["hashed"] > 0


def test_a_model_file_that_changes_while_loading_is_an_error(cluster, model):
    path = shutil.copy(model("SIZE_600MB", layers=2), cluster.folder)
    link = cluster.relay(cluster.worker("--no-cache").port, "--mbit", 200)
    client = llama.generate(cluster, path, [link], 1)
    wait_for(lambda: link.bytes_in > 8 * MIB, "the load to be under way")
    os.utime(path)
    assert client.wait() == 1 and f"{path} changed while it was being loaded" in client.log


def test_split_files_share_the_cache_with_the_whole_one(cluster, weights):
    cluster.start(
        cluster.llama / "bin/llama-gguf-split", "--split-max-tensors", 15, weights, cluster.folder / "part"
    ).succeed()
    first_part, *other_parts = sorted(cluster.folder.glob("part-*.gguf"))
    workers = cluster.workers(2)
    assert other_parts and bytes_sent(load(cluster, first_part, workers)) > 0.9 * weights.stat().st_size
    assert bytes_sent(load(cluster, weights, workers)) < weights.stat().st_size / 100


@pytest.mark.parametrize("options", [(), ("--no-mmap",)])
@llama.both_releases
def test_nobody_holds_a_second_copy_of_the_weights(cluster, model, options):
    path = model("SIZE_600MB", layers=6)
    worker = cluster.worker()
    client = llama.generate(cluster, path, [worker], 1, "-c", 256, "-ub", 8, "--no-warmup", "-p", "x", *options)
    peaks = {}
    while client.running:
        for name, pid in [
            ("client", client.pid),
            ("front", worker.pid),
            *(("executor", pid) for pid in worker.executors),
        ]:
            peaks[name] = max(peaks.get(name, 0), memory_of(pid))
        cluster.start("sleep", 0.02).wait()
    client.succeed()
    size = path.stat().st_size
    assert peaks["client"] < size / 2.5 and peaks["front"] < size / 5 and 0.9 * size < peaks["executor"] < 1.2 * size

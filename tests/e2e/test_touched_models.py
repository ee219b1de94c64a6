"""A rebuild takes weights from a model file whose times or mode have changed, but never from one with other bytes."""

import os
import re
import shutil
import signal
import time

import pytest

from tests.cluster import LLAMA_1
from tests.e2e import llama
from tests.e2e.storm import RESTORED, Host

TOKENS = 100
CACHES = ["warm", "emptied", "none"]
LOADING = pytest.mark.parametrize("options", [(), ("--no-mmap",)], ids=["mmap", "read"])


@pytest.fixture
def release():
    return LLAMA_1


@pytest.fixture
def path(cluster, model):
    copy = cluster.folder / "model.gguf"
    shutil.copy(model("DENSE"), copy)
    time.sleep(0.1)  # The digests of a file that has only just changed are not remembered.
    return copy


def host_with(cluster, cache):
    return Host(cluster, *(["--no-cache"] if cache == "none" else []), link=("--round-trip-ms", 10))


def generating(cluster, path, host, *options, env=None):
    client = llama.generate(cluster, path, [host], TOKENS, *options, env=env)
    llama.wait_until_generating(client)
    return client


def restart(host, cache):
    host.worker.stop(signal.SIGKILL)
    if cache == "emptied":
        shutil.rmtree(host.cluster.folder / f"cache/{host.port}")
    host.start()


def touch(path):
    os.utime(path, (1e9, 1e9))
    path.chmod(0o400)


def assert_undisturbed(cluster, path, client):
    assert client.succeed().output == llama.undisturbed_text(cluster, path, TOKENS)
    assert re.search(RESTORED, client.log)


@pytest.mark.parametrize("cache", CACHES)
@LOADING
def test_a_touched_file_is_loaded_again(cluster, path, cache, options):
    host = host_with(cluster, cache)
    client = generating(cluster, path, host, *options)
    touch(path)
    restart(host, cache)
    assert_undisturbed(cluster, path, client)


def test_digests_of_an_earlier_run_vouch_for_chunks_that_this_one_never_read(cluster, path):
    host = host_with(cluster, "emptied")
    llama.generate(cluster, path, [host], 1).succeed()
    client = generating(cluster, path, host)
    touch(path)
    restart(host, "emptied")
    assert_undisturbed(cluster, path, client)
    assert client.counts()[0]["hashed"] == 0


def test_a_client_without_a_cache_folder_keeps_its_digests_in_memory(cluster, path):
    host = host_with(cluster, "warm")
    client = generating(cluster, path, host, env={"XDG_CACHE_HOME": path})
    touch(path)
    restart(host, "warm")
    assert_undisturbed(cluster, path, client)
    assert client.counts()[0]["hashed"] < path.stat().st_size


@pytest.mark.parametrize(("cache", "hides_the_time"), [("emptied", False), ("none", False), ("none", True)])
@LOADING
def test_one_changed_bit_is_refused_and_leaves_no_wrong_digest(cluster, path, cache, hides_the_time, options):
    host = host_with(cluster, cache)
    client = generating(cluster, path, host, *options)
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(before.st_size // 2 // 4 * 4 + 2)
        flipped = bytes([file.read(1)[0] ^ 0x40])
        file.seek(-1, os.SEEK_CUR)
        file.write(flipped)
    if hides_the_time:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    restart(host, cache)
    llama.assert_fails_naming(client, host.address, f"{path} changed")
    llama.assert_undisturbed(cluster, path, [host])

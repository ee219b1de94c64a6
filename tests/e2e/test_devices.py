import re
from pathlib import Path

from tests.cluster import LLAMA, RPC_WORKER, hosting, mock
from tests.e2e import llama, wire


def test_list_devices(cluster):
    listing = cluster.start(RPC_WORKER, "--list-devices", env=mock(devices=2)).succeed().output
    assert re.findall(r"^(\S+) .* free of .* \[default\]$", listing, re.MULTILINE) == ["ggml:Mock0", "ggml:Mock1"]
    assert "ggml:CPU (" in listing and not cluster.key_file.exists()


def test_devices_are_named_as_upstream_names_them(cluster, model):
    workers = [cluster.worker("-d", "mock1,GGML:cpu", env=mock(devices=2)), cluster.worker(*hosting(LLAMA))]
    run = llama.assert_same(cluster, model("DENSE"), workers, "-ub", 16, remote_options=("-ts", "1,1,1"))
    assert run.devices == {"RPC0", "RPC1", "RPC2"}
    # llama.cpp makes trial loads before the real one.
    first, second = (worker.address for worker in workers)
    assert re.findall(r"(RPC\S+) model buffer size", run.process.log)[-3:] == sorted(
        [f"RPC0[{first}]", f"RPC1[{first}]", f"RPC0[{second}]"]
    )


def test_a_device_that_was_not_chosen_is_left_asleep(cluster):
    worker = cluster.worker("-d", "Mock0", env=mock(devices=2, asleep="Mock1"))
    with wire.Session(cluster, worker) as session:
        assert session.doubles()


def test_free_memory_is_what_is_really_free(cluster):
    with wire.Session(cluster, cluster.worker()) as session:
        before = session.memory()
        machine = dict(re.findall(r"(\w+): +(\d+) kB", Path("/proc/meminfo").read_text()))
        assert before.free_bytes < before.total_bytes <= 1024 * int(machine["MemTotal"])
        assert not session.allocate(1, before.free_bytes * 3 // 4)
        # Those pages have not been touched, so the kernel still counts them as available.
        assert session.memory().free_bytes <= before.total_bytes - before.free_bytes * 3 // 4


def test_a_worker_on_a_machine_without_llama_cpp_loads_none(cluster):
    worker = cluster.worker()
    with wire.Session(cluster, worker) as session:
        assert session.doubles() and "libggml" not in Path(f"/proc/{worker.executors[0]}/maps").read_text()
    assert "offering native:CPU" in worker.log


def test_the_front_loads_no_ggml(cluster):
    worker = cluster.worker(*hosting(LLAMA))
    with wire.Session(cluster, worker):
        assert "libggml" in Path(f"/proc/{worker.executors[0]}/maps").read_text()
        assert "libggml" not in Path(f"/proc/{worker.pid}/maps").read_text()

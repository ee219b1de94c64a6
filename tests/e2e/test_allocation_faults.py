"""Fails each of our own allocations in turn, in the client, the fronts and the executors. Needs the sanitizer build,
whose reports of leaks and bad accesses fail the `cluster` fixture."""

import itertools
import mmap
import os
import shutil
import struct

import pytest

from tests.cluster import LLAMA, mock, seeing, wait_for
from tests.e2e import llama
from tests.e2e.wire import Session, SessionEnded

RIGHT, REPORTED_FAILURE, WORKER_LOST = 0, 4, 69
NEVER = 1 << 40
# CI fails every fifth allocation of a session, and TW_THOROUGH=1 each.
THOROUGH = bool(os.environ.get("TW_THOROUGH"))


@pytest.fixture
def plan(cluster):
    """The tw_fault_plan of tools/allocation_faults.h, which all of the cluster's processes follow."""
    path = cluster.folder / "plan"
    path.write_bytes(struct.pack("qq", NEVER, 0))
    cluster.environment["TW_ALLOCATION_FAULTS"] = path
    with path.open("r+b") as file:
        return mmap.mmap(file.fileno(), 0)


def sweep(plan, lasting, attempt, step=1):
    """Returns about how many allocations there were."""
    for turn in itertools.count(1, step):
        struct.pack_into("qq", plan, 0, turn, lasting)
        attempt()
        untouched = struct.unpack_from("q", plan)[0] > 0
        struct.pack_into("qq", plan, 0, NEVER, 0)
        if untouched:
            return turn - 1


@pytest.mark.parametrize(("lasting", "recovery"), [(False, 1), (True, 0), *[(True, 1), (False, 0)] * THOROUGH])
def test_a_session(cluster, matrices, plan, lasting, recovery):
    cluster.environment |= {"TENSORWIRE_RECOVERY": recovery, "TENSORWIRE_TIMEOUT": 2, "TENSORWIRE_CHECKPOINT": 0.01}
    # Unconfined, so that LeakSanitizer can inspect the executors.
    workers = [cluster.worker("--no-sandbox"), cluster.worker("--no-sandbox", env=mock(refuse="MUL_MAT"))]
    statuses = []

    def attempt():
        shutil.rmtree(cluster.folder / "cache", ignore_errors=True)
        client = llama.workload(cluster, matrices, workers, rounds=2)
        statuses.append(client.wait())
        assert statuses[-1] in (RIGHT, REPORTED_FAILURE, WORKER_LOST), client.log
        wait_for(lambda: not any(worker.executors for worker in workers), "the executors to end")

    assert sweep(plan, lasting, attempt, step=1 if THOROUGH else 5) > 100
    assert statuses[-1] == RIGHT and WORKER_LOST in statuses
    assert not any("signal" in worker.log for worker in workers)
    assert [worker.stop() for worker in workers] == [0, 0]


def test_a_graph_that_the_native_engine_shares_with_ggml(cluster, plan):
    worker = cluster.worker("--no-sandbox", "--device", "native:CPU", env=seeing(LLAMA))
    for turn in itertools.count(1):
        with Session(cluster, worker) as s:
            assert not s.allocate(1, 4096)
            s.write(struct.pack("2f", 1, 2))
            s.finish()
            struct.pack_into("qq", plan, 0, turn, False)
            try:
                s.define(s.chain(["SQR", "NARROW", "DUP"], 1024))
                s.run()
                assert struct.unpack("2f", s.read(8, offset=3072)) == pytest.approx((1, 4), abs=0.1)
            except SessionEnded as ending:
                assert "memory" in str(ending)
            untouched = struct.unpack_from("q", plan)[0] > 0
            struct.pack_into("qq", plan, 0, NEVER, 0)
        if untouched:
            break
    wait_for(lambda: not worker.executors, "the executors to end")
    assert turn > 20 and "signal" not in worker.log


def test_a_workers_start(cluster, plan):
    def attempt():
        worker = cluster.start_worker("--host", "127.0.0.1", "--port", 0)
        wait_for(lambda: "listening on" in worker.log or not worker.running, "the worker to start or give up")
        assert worker.stop() == 0 or "out of memory" in worker.log

    assert sweep(plan, False, attempt) >= 3

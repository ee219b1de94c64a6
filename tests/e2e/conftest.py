import dataclasses
import functools
import shutil
import time

import numpy as np
import pytest

from tests.cluster import LLAMA, RPC_WORKER, Cluster
from tests.e2e.fake_gpus import Installation
from tests.fixtures import models


@pytest.fixture(scope="session", autouse=True)
def workers_see_no_llama(tmp_path_factory):
    listing = Cluster(tmp_path_factory.mktemp("bare")).start(RPC_WORKER, "--list-devices").succeed().output
    assert "the ggml engine is unavailable" in listing and "ggml:CPU" not in listing, listing


@pytest.fixture
def release():
    """The llama.cpp of the cluster's clients. A suite overrides this fixture, and a test has `llama.both_releases`."""
    return LLAMA


@pytest.fixture
def cluster(tmp_path, release):
    cluster = Cluster(tmp_path, release)
    yield cluster
    cluster.close()
    reports = [
        process.log for process in cluster.processes if "Sanitizer" in process.log or "runtime error" in process.log
    ]
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)
    assert not reports, reports[0]


@pytest.fixture
def gpus(cluster):
    installation = Installation(cluster)
    yield installation
    shutil.rmtree(installation.root)


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """model("DENSE", layers=2) is the path of that fixture."""
    folder = tmp_path_factory.mktemp("models")

    @functools.cache
    def write(preset, **changes):
        path = folder / f"{len(list(folder.iterdir()))}-{preset.lower()}.gguf"
        models.write(path, dataclasses.replace(getattr(models, preset), **changes))
        time.sleep(0.1)  # The digests of a file that has only just changed are not remembered.
        return path

    yield write
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def matrices(tmp_path_factory):
    """Weights for tw-workload."""
    path = tmp_path_factory.mktemp("workload") / "matrices"
    np.random.default_rng(1).integers(-1, 2, 4 * 64 * 64).astype(np.float32).tofile(path)
    return path

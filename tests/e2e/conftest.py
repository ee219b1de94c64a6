import dataclasses
import functools
import shutil
import time

import numpy as np
import pytest

from tests.cluster import Cluster
from tests.e2e.fake_gpus import Installation
from tests.fixtures import models


@pytest.fixture
def cluster(tmp_path):
    cluster = Cluster(tmp_path)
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

"""What narrowed activations cost in accuracy. Meaningful only with a trained model."""

import gguf
import numpy as np
from numpy.typing import NDArray

from tests.bench.rig import Settings, Table, new_cluster
from tests.bench.speed import small_model
from tests.cluster import LLAMA, ROOT, Cluster, Worker, rpc


def log_probabilities(
    cluster: Cluster, settings: Settings, workers: list[Worker], encoding: str
) -> NDArray[np.float64]:
    path = cluster.folder / f"{encoding}.gguf"
    command = (LLAMA / "bin/llama-results", "-m", small_model(settings), "-f", ROOT / "LICENSE", "-o", path, "-t", 1)
    cluster.client(*command, "--rpc", rpc(workers), "-ngl", 99, env={"TENSORWIRE_ACTIVATIONS": encoding}).succeed()
    tensors = {tensor.name: tensor.data for tensor in gguf.GGUFReader(path).tensors}
    logits = np.array(tensors["logits"], dtype=np.float64).reshape(tensors["tokens"].size, -1)
    return np.asarray(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))


def activations(settings: Settings) -> Table:
    table = Table("Narrowed activations on 4 workers, against F32", ["Format", "Mean KL divergence", "Same top token"])
    with new_cluster() as cluster:
        workers = cluster.workers(4)
        exact = log_probabilities(cluster, settings, workers, "f32")
        for encoding in ["f16", "q8_0"]:
            narrowed = log_probabilities(cluster, settings, workers, encoding)
            divergence = (np.exp(exact) * (exact - narrowed)).sum(axis=1).mean()
            agreement = (exact.argmax(axis=1) == narrowed.argmax(axis=1)).mean()
            table.rows.append([f"`{encoding}`", f"{divergence:.1e}", f"{agreement:.1%} of {len(exact)}"])
    return table

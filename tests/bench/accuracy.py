"""What narrowed activations and other kernels cost in accuracy. Meaningful only with a trained model."""

import itertools

import gguf
import numpy as np
from numpy.typing import NDArray

from tests.bench.rig import SLOWEST, Settings, Table, new_cluster
from tests.bench.speed import small_model
from tests.cluster import ROOT, Argument, Cluster, Worker, hosting, rpc


def log_probabilities(
    cluster: Cluster, settings: Settings, workers: list[Worker], encoding: str, *options: Argument
) -> NDArray[np.float64]:
    path = cluster.folder / "logits.gguf"
    command = (
        cluster.llama / "bin/llama-results",
        "-m",
        small_model(settings),
        "-f",
        ROOT / "LICENSE",
        "-o",
        path,
        "-t",
        1,
    )
    cluster.client(*command, *options, "--rpc", rpc(workers), env={"TENSORWIRE_ACTIVATIONS": encoding}).succeed(SLOWEST)
    tensors = {tensor.name: tensor.data for tensor in gguf.GGUFReader(path).tensors}
    logits = np.array(tensors["logits"], dtype=np.float64).reshape(tensors["tokens"].size, -1)
    return np.asarray(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))


def compare(reference: NDArray[np.float64], other: NDArray[np.float64]) -> list[str]:
    divergence = (np.exp(reference) * (reference - other)).sum(axis=1).mean()
    agreement = (reference.argmax(axis=1) == other.argmax(axis=1)).mean()
    return [f"{divergence:.1e}", f"{agreement:.1%} of {len(reference)}"]


def activations(settings: Settings) -> Table:
    table = Table("Narrowed activations on 4 workers, against F32", ["Format", "Mean KL divergence", "Same top token"])
    with new_cluster(settings) as cluster:
        workers = cluster.workers(4)
        exact = log_probabilities(cluster, settings, workers, "f32")
        for encoding in ["f16", "q8_0"]:
            table.rows.append(
                [f"`{encoding}`", *compare(exact, log_probabilities(cluster, settings, workers, encoding))]
            )
    return table


def engines(settings: Settings) -> Table:
    """A batch and single tokens take different kernels in ggml."""
    table = Table(
        "CPU engines against each other", ["Tokens", "Reference", "Other", "Mean KL divergence", "Same top token"]
    )
    choices: dict[str, list[Argument]] = {"ggml": [*hosting(settings.llama)]}
    if settings.other_ggml:
        choices["other ggml"] = [*hosting(settings.other_ggml)]
    choices["reference"] = ["--device", "reference:CPU"]
    choices["native"] = ["--device", "native:CPU"]
    with new_cluster(settings) as cluster:
        workers = {name: cluster.worker("--threads", settings.threads, *choice) for name, choice in choices.items()}
        for manner, batch in [("in one batch", 512), ("one at a time", 1)]:
            results = {
                name: log_probabilities(cluster, settings, [worker], "f32", "-ub", batch)
                for name, worker in workers.items()
            }
            for reference, other in itertools.combinations(results, 2):
                table.rows.append([manner, reference, other, *compare(results[reference], results[other])])
    return table

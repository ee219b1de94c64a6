"""What narrowed activations and other kernels cost in accuracy. Meaningful only with a trained model."""

import itertools
import re
from pathlib import Path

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


TEXT = Path("/usr/share/common-licenses/GPL-3")
FORMATS = (
    "f8_e4m3 q8_0 q6_K q5_K q5_1 q5_0 q4_K q4_1 q4_0 iq4_nl iq4_xs mxfp4 nvfp4 q3_K iq3_s iq3_xxs q2_K iq2_s iq2_xs"
)
FORMATS += " iq2_xxs q2_0 tq2_0 tq1_0 iq1_m iq1_s q1_0"


def perplexity(settings: Settings) -> Table:
    """`--model` must be unquantized. All matrices of its layers get each format in turn."""
    table = Table(f"Perplexity of the start of {TEXT.name}", ["Weights", "llama.cpp", "`native:CPU`", "Difference"])
    with new_cluster(settings) as cluster:
        worker, programs = cluster.worker("--threads", settings.threads, "--no-cache"), settings.llama / "bin"
        model, importance = cluster.folder / "model.gguf", cluster.folder / "imatrix.gguf"
        text = ("-f", TEXT, "-c", 512, "--chunks", 4, "-t", settings.threads)
        cluster.start(programs / "llama-imatrix", "-m", small_model(settings), *text, "-o", importance).succeed(SLOWEST)
        for name in FORMATS.split():
            choice = ("--imatrix", importance, "--tensor-type", f"blk={name}")
            cluster.start(programs / "llama-quantize", *choice, small_model(settings), model, "Q8_0").succeed(SLOWEST)
            if f"converting to {name} " not in cluster.processes[-1].log:
                raise RuntimeError(f"llama-quantize made no {name}")
            command = (programs / "llama-perplexity", "-m", model, *text)
            runs = [
                cluster.start(*command).succeed(SLOWEST),
                cluster.client(*command, "--rpc", worker.address).succeed(SLOWEST),
            ]
            if "tensorwire: warning" in runs[1].log:
                raise RuntimeError(f"the worker did not compute all of {name}:\n{runs[1].log}")
            local, ours = (float(re.findall(r"PPL = ([\d.]+)", run.log + run.output)[-1]) for run in runs)
            table.rows.append([name, f"{local:.2f}", f"{ours:.2f}", f"{ours / local - 1:+.2%}"])
    return table

"""native:CPU behind one loopback worker, beside local runs of llama.cpp and ik_llama.cpp, compiled for this CPU."""

import dataclasses
import json
import statistics
from collections.abc import Callable, Mapping
from pathlib import Path

import gguf

from tests.bench.rig import OURS, SLOWEST, Settings, Table, new_cluster
from tests.cluster import BUILD, Argument, Cluster
from tests.fixtures import models

# The shapes of Llama 3.2 1B, of Granite's 1B mixture, which uses 0.4B, and of a Qwen 3.5 of 1.1B.
DENSE = models.Model(
    layers=16, embedding=2048, feed_forward=8192, heads=32, kv_heads=8, vocabulary=128256, context=16384
)
MIXTURE = models.Model(
    layers=24, embedding=1024, feed_forward=512, heads=16, kv_heads=8, experts=32, experts_used=8, vocabulary=49152
)
HYBRID = models.Model("qwen35", layers=24, embedding=2048, feed_forward=4096, heads=16, kv_heads=8, vocabulary=49152)
FORMATS = ["Q4_0", "Q8_0", "Q4_K", "Q6_K", "IQ4_XS", "IQ3_S", "IQ2_XS", "IQ1_S", "MXFP4"]
DEPTH = 8192
OUTCLASSED = 0.6  # A peer that has less than this of the better one's speeds in the first round gets no more turns.


@dataclasses.dataclass
class Contender:
    cluster: Cluster
    programs: Path
    options: list[Argument]
    is_ik: bool = False

    def run(self, program: str, *options: Argument) -> str:
        start = self.cluster.client if "--rpc" in self.options else self.cluster.start
        return start(self.programs / program, *self.options, *options).succeed(SLOWEST).output

    def bench(self, *options: Argument) -> list[float]:
        output = self.run("llama-bench", "-o", "json", "-r", 1, *options)
        return [result["avg_ts"] for result in json.loads(output[output.index("[\n") :])]


def prompt_and_decode(contender: Contender, model: Path) -> list[float]:
    return contender.bench("-m", model, "-p", 512, "-n", 48)


def decode_deep(contender: Contender, model: Path) -> list[float]:
    test = ("-n", 0, "-gp", f"{DEPTH},48") if contender.is_ik else ("-n", 48, "-d", DEPTH)
    return contender.bench("-m", model, "-p", 0, *test)


def decode_eight(contender: Contender, model: Path) -> list[float]:
    """ik_llama.cpp's program takes `-rtr` without a value, and logs its table."""
    plain = dataclasses.replace(contender, options=[word for word in contender.options if word != "1"])
    output = plain.run("llama-batched-bench", "-m", model, "-c", 1024, "-npp", 16, "-ntg", 32, "-npl", 8)
    rows = [line for line in (output + contender.cluster.processes[-1].log).splitlines() if line.startswith("|")]
    return [float(rows[-1].split("|")[8])]


@dataclasses.dataclass
class Work:
    title: str
    shape: models.Model
    weight_type: str
    measure: Callable[[Contender, Path], list[float]] = prompt_and_decode


WORKS = [
    *(Work("Dense", DENSE, weight_type) for weight_type in FORMATS),
    Work("Experts", MIXTURE, "Q4_K"),
    Work("Hybrid", HYBRID, "Q4_K"),
    Work("Dense, 8 sequences", DENSE, "Q4_0", decode_eight),
    Work(f"Dense, after {DEPTH:,} tokens", DENSE, "Q4_0", decode_deep),
]


def _bytes_per_token(path: Path, work: Work) -> float:
    """What decoding must read: the weights that it uses, and a deep cache."""
    shape = work.shape
    read = (
        DEPTH * shape.layers * 4 * shape.embedding * shape.kv_heads / shape.heads if work.measure is decode_deep else 0
    )
    for tensor in gguf.GGUFReader(path).tensors:
        used = shape.experts_used / shape.experts if "_exps" in tensor.name else 1
        read += 0 if tensor.name.startswith("token_embd") else used * tensor.n_bytes
    return read / (8 if work.measure is decode_eight else 1)


def _take_turns(rounds: int, contenders: Mapping[str, Contender], work: Work, path: Path) -> dict[str, list[float]]:
    """The medians of each contender's speeds."""
    samples: dict[str, list[list[float]]] = {name: [] for name in contenders}
    left = list(contenders)
    for number in range(rounds):
        for name in left[:: -1 if number % 2 else 1]:
            samples[name].append(work.measure(contenders[name], path))
        best = [
            max(speeds) for speeds in zip(*(runs[0] for name, runs in samples.items() if name != OURS), strict=True)
        ]
        left = [
            name
            for name in left
            if name == OURS or any(speed > OUTCLASSED * top for speed, top in zip(samples[name][0], best, strict=True))
        ]
    return {name: [statistics.median(speeds) for speeds in zip(*runs, strict=True)] for name, runs in samples.items()}


def cpu(settings: Settings) -> Table:
    with new_cluster(settings) as cluster:
        worker = cluster.worker("--threads", settings.threads, "--no-cache")
        threads: list[Argument] = ["-t", settings.threads]
        contenders = {"llama.cpp": Contender(cluster, settings.llama / "bin", threads)}
        if settings.ik:
            contenders["ik"] = Contender(cluster, settings.ik / "bin", threads, is_ik=True)
            contenders["ik `-rtr`"] = Contender(cluster, settings.ik / "bin", [*threads, "-rtr", "1"], is_ik=True)
        contenders[OURS] = Contender(cluster, settings.llama / "bin", [*threads, "--rpc", worker.address])
        table = Table("native:CPU through a worker", ["Tokens/s", "Weights", *contenders, "Ratio", "Of the bandwidth"])
        prompts, decodes, bandwidths = [], [], []
        for work in WORKS:
            path = settings.write_model(work.shape, weight_type=work.weight_type)
            speeds = _take_turns(1 if work.measure is decode_deep else settings.rounds, contenders, work, path)
            bandwidths.append(float(cluster.start(BUILD / "bin/tw-limits", settings.threads).succeed().output))
            *prompt, decode = zip(*speeds.values(), strict=True)
            prompts += [(f"{work.title}, prompt", work.weight_type, row, 0.0) for row in prompt]
            decodes.append((f"{work.title}, decode", work.weight_type, decode, _bytes_per_token(path, work)))
    bandwidth = statistics.median(bandwidths)
    table.title += (
        f" ({bandwidth / 1e9:.1f} GB/s from memory; {min(bandwidths) / 1e9:.1f} to {max(bandwidths) / 1e9:.1f})"
    )
    for title, weight_type, row, read in prompts + decodes:
        share = f"{row[-1] * read / bandwidth:.0%}" if read else ""
        table.rows.append(
            [title, weight_type, *(f"{speed:.1f}" for speed in row), f"{row[-1] / max(row[:-1]):.2f}×", share]
        )
    return table

"""native:CPU behind one loopback worker, beside a local llama.cpp whose ggml was compiled for this CPU."""

import dataclasses
import statistics
from collections.abc import Sequence
from pathlib import Path

import gguf

from tests.bench.rig import SLOWEST, Settings, Table, Target, in_turns, medians, new_cluster
from tests.cluster import BUILD, Argument, Cluster
from tests.fixtures import models

# The shape of Llama 3.2 1B, and that of Granite's 1B mixture, which uses 0.4B.
DENSE = models.Model(
    layers=16, embedding=2048, feed_forward=8192, heads=32, kv_heads=8, vocabulary=128256, context=8192
)
MIXTURE = models.Model(
    layers=24, embedding=1024, feed_forward=512, heads=16, kv_heads=8, experts=32, experts_used=8, vocabulary=49152
)
PROMPT, DECODE = ("-p", 512, "-n", 0, "-r", 1), ("-p", 0, "-n", 16, "-r", 3)
UNFUSED = ("-fa", "off")  # Flash attention is the default.


def _quantized(cluster: Cluster, settings: Settings, shape: models.Model, weight_type: str) -> Path:
    source = settings.write_model(shape, weight_type="Q8_0")
    path = source if weight_type == "Q8_0" else source.with_suffix(f".{weight_type}.gguf")
    if not path.exists():
        cluster.start(cluster.llama / "bin/llama-quantize", "--allow-requantize", source, path, weight_type).succeed(
            SLOWEST
        )
    return path


def _work_per_token(path: Path, shape: models.Model) -> tuple[float, float]:
    """The bytes of weights that decoding reads, and the weights that a token of a prompt is multiplied by."""
    read = multiplied = 0.0
    for tensor in gguf.GGUFReader(path).tensors:
        used = shape.experts_used / shape.experts if "_exps" in tensor.name else 1
        read += 0 if tensor.name.startswith("token_embd") else used * tensor.n_bytes
        # Only the last token of a prompt goes through the last feed-forward layer and the output.
        if tensor.name.startswith("blk.") and not tensor.name.startswith(f"blk.{shape.layers - 1}.ffn"):
            multiplied += used * tensor.n_elements
    return read, multiplied


@dataclasses.dataclass
class Work:
    title: str
    shape: models.Model
    weight_type: str
    options: Sequence[Argument]
    depth: int = 0


WORKS = [
    *(Work("Prompt of 512", DENSE, weight_type, PROMPT) for weight_type in ["Q4_0", "Q4_K_M", "Q8_0"]),
    *(Work("Decode", DENSE, weight_type, DECODE) for weight_type in ["Q4_0", "Q4_K_M", "Q8_0"]),
    Work("Prompt of 512, `-fa off`", DENSE, "Q4_0", PROMPT + UNFUSED),
    Work("Decode after 4,096 tokens", DENSE, "Q4_0", DECODE, depth=4096),
    Work("Decode after 4,096 tokens, `-fa off`", DENSE, "Q4_0", DECODE + UNFUSED, depth=4096),
    Work("Experts, prompt of 512", MIXTURE, "Q4_K_M", PROMPT),
    Work("Experts, decode", MIXTURE, "Q4_K_M", DECODE),
]


def cpu(settings: Settings) -> Table:
    table = Table("native:CPU through a worker", ["Tokens/s", "Weights", "Local ggml", "Tensorwire", "Of the limit"])
    with new_cluster(settings) as cluster:
        worker = cluster.worker("--threads", settings.threads, "--no-cache")
        targets = {"peer": Target(cluster), "ours": Target(cluster, [worker.address])}
        limits = cluster.start(BUILD / "bin/tw-limits", settings.threads).succeed().output
        bandwidth, peak = map(float, limits.split())
        table.title += f" ({bandwidth / 1e9:.1f} GB/s from memory, {peak / 1e9:.0f} billion products of bytes a second)"
        for work in WORKS:
            path = _quantized(cluster, settings, work.shape, work.weight_type)

            def measure(target: Target, path: Path = path, work: Work = work) -> float:
                return target.speed(path, *work.options, "-d", work.depth, threads=settings.threads)

            samples = in_turns(1 if work.depth else settings.rounds, targets, measure)
            ratio = statistics.median(a / b for a, b in zip(samples["ours"], samples["peer"], strict=True))
            peer, ours = medians(samples).values()
            read, multiplied = _work_per_token(path, work.shape)
            read += work.depth * work.shape.layers * 4 * work.shape.embedding * work.shape.kv_heads / work.shape.heads
            share = ours * (read / bandwidth if work.options[1] == 0 else multiplied / peak)
            table.rows.append(
                [work.title, work.weight_type, f"{peer:.1f}", f"{ours:.1f} ({ratio:.2f}×)", f"{share:.0%}"]
            )
    return table

"""The native Vulkan engine beside ggml's Vulkan backend, on one device and behind the same kind of worker."""

import statistics

from tests.bench.accuracy import compare, log_probabilities
from tests.bench.rig import Settings, Table, Target, in_turns, medians, new_cluster
from tests.bench.speed import small_model
from tests.cluster import LLAMA, Argument, Cluster, Environment, Worker, seeing
from tests.lavapipe import spy

NATIVE, GGML = "native", "ggml"
# ggml leaves a software driver alone unless it is named. The backend is conda-forge's, since pip's build has none.
WITH_GGMLS: Environment = {**seeing(LLAMA), "GGML_DISABLE_VULKAN": "", "GGML_VK_VISIBLE_DEVICES": 0}


def _workers(cluster: Cluster, env: Environment) -> dict[str, Worker]:
    return {name: cluster.worker("--device", f"{name}:Vulkan0", env={**WITH_GGMLS, **env}) for name in (NATIVE, GGML)}


def _targets(cluster: Cluster, workers: dict[str, Worker]) -> dict[str, Target]:
    return {name: Target(cluster, [worker.address]) for name, worker in workers.items()}


def vulkan(settings: Settings) -> Table:
    """Host time is that of a token when the driver is given no kernels to run: all but the GPU's own work."""
    table = Table("The native Vulkan engine against ggml's", ["", "Native", "ggml", "Native's speed"])
    with new_cluster(settings) as cluster:
        workers = _workers(cluster, {})
        real = _targets(cluster, workers)
        for work, targets, options in [
            ("Prompt of 64", real, ("-p", 64, "-n", 0)),
            ("Decode", real, ("-p", 0, "-n", 4)),
            ("Host time per token", _targets(cluster, _workers(cluster, spy(idle=1))), ("-p", 0, "-n", 64)),
        ]:

            def measure(target: Target, options: tuple[Argument, ...] = options) -> float:
                return target.speed(small_model(settings), *options, "-fa", "on", "-r", 2)

            samples = in_turns(settings.rounds, targets, measure)
            ratio = statistics.median(a / b for a, b in zip(samples[NATIVE], samples[GGML], strict=True))
            speeds = medians(samples).values()
            figures = [f"{speed:.2f} tokens/s" if targets is real else f"{1000 / speed:.2f} ms" for speed in speeds]
            table.rows.append([work, *figures, f"{ratio:.2f}×"])
        reference = log_probabilities(cluster, settings, [cluster.worker("--device", "reference:CPU")], "f32")
        divergences = [
            compare(reference, log_probabilities(cluster, settings, [worker], "f32"))[0] for worker in workers.values()
        ]
        fallbacks = [str(worker.log.count("runs on the CPU instead")) for worker in workers.values()]
        table.rows.append(["Mean KL divergence from `reference:CPU`", *divergences, ""])
        table.rows.append(["Ops that fell back to the CPU", *fallbacks, ""])
    return table

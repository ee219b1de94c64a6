"""What recovery costs while nothing goes wrong, and how soon generation goes on when something has."""

import json
import signal
import statistics
import time

from tests.bench.rig import SLOWEST, Settings, Table, Target, in_turns, medians, new_cluster
from tests.bench.speed import small_model
from tests.cluster import LLAMA, VECTORS, Argument, Cluster, Process, Worker, memory_of, rpc, wait_for
from tests.fixtures import models

CONTEXT_WORDS = 2000
MIB = 1 << 20


def _complete(cluster: Cluster, workers: list[Worker], *options: Argument) -> Process:
    greedy = ("-t", 1, "--temp", 0, "--ignore-eos", "-no-cnv", "--no-display-prompt", "--fit", "off", "-ngl", 99)
    return cluster.client(LLAMA / "bin/llama-completion", "--rpc", rpc(workers), *greedy, *options)


def recovery_cost(settings: Settings) -> Table:
    """Each run lasts for several checkpoints. The ratio is the median of the turns' own."""
    table = Table("Recovery on against off, on 3 workers", ["Tokens/s", "Off", "On", "Ratio"])
    with new_cluster() as cluster:
        addresses = [worker.address for worker in cluster.workers(3, "--threads", settings.threads, env=VECTORS)]
        targets = {"0": Target(cluster, addresses), "1": Target(cluster, addresses)}
        for work, options in [
            ("Prompt of 2,048", ("-p", 2048, "-n", 0, "-r", 2, "-fa", 1)),
            ("Decode", ("-p", 0, "-n", 768, "-r", 1, "-fa", 1)),
            ("Decode, `-fa 0`", ("-p", 0, "-n", 768, "-r", 1, "-fa", 0)),
        ]:

            def measure(target: Target, options: tuple[Argument, ...] = options) -> float:
                env = {"TENSORWIRE_RECOVERY": int(target is targets["1"])}
                run = target.start(small_model(settings), *options, "--no-warmup", env=env).succeed(SLOWEST)
                return float(json.loads(run.output)[0]["avg_ts"])

            samples = in_turns(settings.rounds, targets, measure)
            ratio = statistics.median(on / off for on, off in zip(samples["1"], samples["0"], strict=True))
            table.rows.append([work, *(f"{speed:.1f}" for speed in medians(samples).values()), f"{ratio:.3f}"])
    return table


def _time_to_resume(cluster: Cluster, settings: Settings, workers: list[Worker], delay: float) -> float:
    client = _complete(cluster, workers, "-m", small_model(settings), "-c", 8192, "-p", " the" * CONTEXT_WORDS)
    wait_for(lambda: client.output, "the first token")
    time.sleep(delay)
    workers[1].stop(signal.SIGKILL)
    time.sleep(0.5)
    length = len(client.output)
    workers[1] = cluster.worker("--port", workers[1].port, "--threads", settings.threads, env=VECTORS)
    start = time.monotonic()
    wait_for(lambda: len(client.output) > length, "the next token")
    seconds = time.monotonic() - start
    client.stop(signal.SIGKILL)
    return seconds


def recovery_time(settings: Settings) -> Table:
    table = Table("From a restarted worker's return to the next token", ["Killed", "Median", "Slowest"])
    with new_cluster() as cluster:
        workers = cluster.workers(3, "--threads", settings.threads, env=VECTORS)
        for moment, delay in [("At the first token", 0), ("1 s later", 1), ("2.5 s later", 2.5), ("5 s later", 5)]:
            seconds = [_time_to_resume(cluster, settings, workers, delay) for _ in range(settings.rounds)]
            table.rows.append([moment, f"{statistics.median(seconds):.1f} s", f"{max(seconds):.1f} s"])
    return table


def recovery_memory(settings: Settings) -> Table:
    """A small model generates without end, shifting its context."""
    table = Table("The client's memory over 50,000 tokens", ["Part of the run", "Peak"])
    with new_cluster() as cluster:
        path = settings.write_model(models.DENSE)
        options = ("-m", path, "-p", "Hello", "-n", 50_000, "-c", 1024, "--context-shift")
        client = _complete(cluster, cluster.workers(3, env=VECTORS), *options)
        samples = []
        while client.running:
            samples.append(memory_of(client.pid))
            time.sleep(0.05)
        if min(counts["runs"] for counts in client.succeed().counts()) < 50_000:
            raise RuntimeError("generation ended early")
        for fifth in range(5):
            peak = max(samples[fifth * len(samples) // 5 : (fifth + 1) * len(samples) // 5])
            table.rows.append([f"Fifth {fifth + 1}", f"{peak / MIB:.1f} MiB"])
    return table

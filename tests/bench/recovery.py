"""What recovery costs while nothing goes wrong, and how soon generation goes on when something has."""

import contextlib
import os
import select
import signal
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass

from tests.bench.rig import Settings, Table, Target, new_cluster
from tests.bench.speed import small_model
from tests.cluster import Argument, Cluster, Process, Worker, memory_of, rpc, wait_for
from tests.fixtures import models

CONTEXT_WORDS = 2000
MIB = 1 << 20
TURN = 0.2  # Seconds; too short for a client to take it for a lull.


def _complete(cluster: Cluster, workers: list[Worker], *options: Argument) -> Process:
    greedy = ("-t", 1, "--temp", 0, "--ignore-eos", "-no-cnv", "--no-display-prompt")
    return cluster.client(cluster.llama / "bin/llama-completion", "--rpc", rpc(workers), *greedy, *options)


@dataclass
class _Contender:
    client: Process
    workers: list[Worker]
    seconds: float = 0

    def send(self, how: signal.Signals) -> None:
        for pid in [self.client.pid, *(pid for worker in self.workers for pid in (worker.pid, *worker.executors))]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, how)

    def take_turn(self) -> None:
        self.send(signal.SIGCONT)
        start = time.monotonic()
        watch = os.pidfd_open(self.client.pid)
        has_ended = select.select([watch], [], [], TURN)[0]
        self.seconds += time.monotonic() - start
        os.close(watch)
        if has_ended:
            self.client.succeed()
        else:
            self.send(signal.SIGSTOP)


def recovery_cost(settings: Settings) -> Table:
    """A machine's speed can drift by more than is to be measured. So both contenders are started at once, each with
    workers of its own, and are frozen in turns. Half of the clock's time is then theirs, hence the longer interval."""
    table = Table("Recovery on against off, on 3 workers", ["Seconds for", "Off", "On", "Speed"])
    with new_cluster(settings) as cluster:
        groups = [cluster.workers(3, "--threads", settings.threads) for _ in range(2)]

        def race(options: Sequence[Argument], number: int) -> list[float]:
            contenders = {}
            for recovery in (number % 2, 1 - number % 2):
                workers = groups[(recovery + number // 2) % 2]
                env = {"TENSORWIRE_RECOVERY": recovery, "TENSORWIRE_CHECKPOINT": 4}
                target = Target(cluster, [worker.address for worker in workers])
                client = target.start(small_model(settings), *options, "--no-warmup", env=env)
                contenders[recovery] = _Contender(client, workers)
                contenders[recovery].send(signal.SIGSTOP)
            while running := [each for each in contenders.values() if each.client.popen.returncode is None]:
                for contender in running:
                    contender.take_turn()
            return [contenders[recovery].seconds for recovery in (0, 1)]

        race(("-p", 0, "-n", 1), 0)  # fills the cache
        for work, options in [
            ("3 prompts of 2,048", ("-p", 2048, "-n", 0, "-r", 3, "-fa", "on")),
            ("1,024 tokens", ("-p", 0, "-n", 1024, "-r", 1, "-fa", "on")),
            ("1,024 tokens, `-fa off`", ("-p", 0, "-n", 1024, "-r", 1, "-fa", "off")),
        ]:
            races = [race(options, number) for number in range(settings.rounds)]
            ratios = [off / on for off, on in races]
            medians = [f"{statistics.median(seconds):.2f}" for seconds in zip(*races, strict=True)]
            table.rows.append(
                [work, *medians, f"{statistics.median(ratios):.3f}× ({min(ratios):.3f} to {max(ratios):.3f})"]
            )
    return table


def _time_to_resume(cluster: Cluster, settings: Settings, workers: list[Worker], delay: float) -> float:
    client = _complete(cluster, workers, "-m", small_model(settings), "-c", 8192, "-p", " the" * CONTEXT_WORDS)
    wait_for(lambda: client.output, "the first token")
    time.sleep(delay)
    workers[1].stop(signal.SIGKILL)
    time.sleep(0.5)
    length = len(client.output)
    workers[1] = cluster.worker("--port", workers[1].port, "--threads", settings.threads)
    start = time.monotonic()
    wait_for(lambda: len(client.output) > length, "the next token")
    seconds = time.monotonic() - start
    client.stop(signal.SIGKILL)
    return seconds


def recovery_time(settings: Settings) -> Table:
    table = Table("From a restarted worker's return to the next token", ["Killed", "Median", "Slowest"])
    with new_cluster(settings) as cluster:
        workers = cluster.workers(3, "--threads", settings.threads)
        for moment, delay in [("At the first token", 0), *((f"{delay} s later", delay) for delay in (0.2, 1, 2, 5))]:
            seconds = [_time_to_resume(cluster, settings, workers, delay) for _ in range(settings.rounds)]
            table.rows.append([moment, f"{statistics.median(seconds):.1f} s", f"{max(seconds):.1f} s"])
    return table


def _memory_by_fifths(cluster: Cluster, settings: Settings, workers: list[Worker]) -> list[str]:
    options = ("-m", settings.write_model(models.DENSE), "-p", "Hello", "-n", 50_000, "-c", 1024, "--context-shift")
    client = _complete(cluster, workers, *options)
    samples = []
    while client.running:
        samples.append(memory_of(client.pid))
        time.sleep(0.05)
    if min(counts["runs"] for counts in client.succeed().counts()) < 50_000:
        raise RuntimeError("generation ended early")
    fifth = len(samples) // 5
    return [f"{max(samples[part * fifth : (part + 1) * fifth]) / MIB:.1f}" for part in range(5)]


def recovery_memory(settings: Settings) -> Table:
    """A small model generates 50,000 tokens, shifting its context."""
    table = Table("The client's peak MiB in each fifth of a long run", ["Recovery", *map(str, range(1, 6))])
    with new_cluster(settings) as cluster:
        workers = cluster.workers(3)
        for recovery, name in enumerate(["Off", "On"]):
            cluster.environment["TENSORWIRE_RECOVERY"] = recovery
            table.rows.append([name, *_memory_by_fifths(cluster, settings, workers)])
    return table

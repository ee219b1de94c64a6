"""What recovery costs while nothing goes wrong, and how soon generation goes on when something has."""

import contextlib
import http.client
import itertools
import json
import os
import select
import signal
import statistics
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tests.bench import cpu
from tests.bench.rig import Settings, Table, Target, new_cluster
from tests.bench.speed import small_model
from tests.cluster import Argument, Cluster, Process, Worker, free_port, memory_of, rpc, wait_for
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

        def race(model: Path, options: Sequence[Argument], number: int) -> list[float]:
            contenders = {}
            for recovery in (number % 2, 1 - number % 2):
                workers = groups[(recovery + number // 2) % 2]
                env = {"TENSORWIRE_RECOVERY": recovery, "TENSORWIRE_CHECKPOINT": 4}
                target = Target(cluster, [worker.address for worker in workers])
                client = target.start(model, *options, "--no-warmup", env=env)
                contenders[recovery] = _Contender(client, workers)
                contenders[recovery].send(signal.SIGSTOP)
            while running := [each for each in contenders.values() if each.client.popen.returncode is None]:
                for contender in running:
                    contender.take_turn()
            return [contenders[recovery].seconds for recovery in (0, 1)]

        small, large = small_model(settings), settings.write_model(cpu.DENSE, weight_type="Q4_0")
        for model in (small, large):
            race(model, ("-p", 0, "-n", 1), 0)  # fills the cache
        for work, model, options in [
            ("2 prompts of 2,048, 1B model", large, ("-p", 2048, "-n", 0, "-r", 2, "-fa", "on")),
            ("3 prompts of 2,048", small, ("-p", 2048, "-n", 0, "-r", 3, "-fa", "on")),
            ("1,024 tokens", small, ("-p", 0, "-n", 1024, "-r", 1, "-fa", "on")),
            ("1,024 tokens, `-fa off`", small, ("-p", 0, "-n", 1024, "-r", 1, "-fa", "off")),
        ]:
            races = [race(model, options, number) for number in range(settings.rounds)]
            ratios = [off / on for off, on in races]
            medians = [f"{statistics.median(seconds):.2f}" for seconds in zip(*races, strict=True)]
            table.rows.append(
                [work, *medians, f"{statistics.median(ratios):.3f}× ({min(ratios):.3f} to {max(ratios):.3f})"]
            )
    return table


class _Answer:
    """A streamed answer to a prompt of 2,000 tokens, with the time of each token."""

    def __init__(self, port: int) -> None:
        self.times: list[float] = []
        self._is_wanted = True
        self.start = time.monotonic()
        self._reader = threading.Thread(target=self._read, args=(port,))
        self._reader.start()

    def _read(self, port: int) -> None:
        body = {"prompt": " the" * CONTEXT_WORDS, "stream": True, "ignore_eos": True, "cache_prompt": False}
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("POST", "/completion", json.dumps(body))
            for line in connection.getresponse():
                if not self._is_wanted:
                    return
                if line.strip():
                    self.times.append(time.monotonic())

    def first_token_after(self, moment: float) -> float:
        return wait_for(lambda: next((at for at in self.times if at > moment), None), "a token")

    def stop(self) -> None:
        self._is_wanted = False
        self._reader.join()
        time.sleep(3)  # The next request finds an idle server, whose checkpoint has caught up.


def _serve(cluster: Cluster, settings: Settings, workers: list[Worker]) -> int:
    port = free_port()
    options = ("-m", small_model(settings), "-t", 1, "--port", port, "--rpc", rpc(workers))
    server = cluster.client(cluster.llama / "bin/llama-server", *options)

    def is_ready() -> bool:
        with contextlib.suppress(OSError), contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as link:
            link.request("GET", "/health")
            return link.getresponse().status == http.HTTPStatus.OK
        return not server.running

    wait_for(is_ready, "llama-server")
    return port


def _prompt_time(port: int) -> float:
    answer = _Answer(port)
    seconds = answer.first_token_after(0) - answer.start
    answer.stop()
    return seconds


def recovery_time(settings: Settings) -> Table:
    """The cost is the time from the worker's return to the next token, less what was left of the prompt. That is
    reckoned from the fastest of several undisturbed prompts, so a slow moment of the machine counts against us."""
    with new_cluster(settings) as cluster:
        workers = cluster.workers(3, "--threads", settings.threads)
        port = _serve(cluster, settings, workers)
        prompt = min(_prompt_time(port) for _ in range(8))
        table = Table(f"What a killed worker costs; the prompt takes {prompt:.1f} s", ["Killed", "Median", "Slowest"])

        def cost(delay: float, victim: int) -> float:
            answer = _Answer(port)
            time.sleep(delay)
            workers[victim].stop(signal.SIGKILL)
            workers[victim] = cluster.worker("--port", workers[victim].port, "--threads", settings.threads)
            back = time.monotonic()
            seconds = answer.first_token_after(back) - back - max(prompt - delay, 0)
            answer.stop()
            return seconds

        moments = [(f"{share:.0%} into the prompt", share * prompt) for share in (0.25, 0.5, 0.75, 1)]
        moments += [(f"{delay} s into the answer", prompt + delay) for delay in (0.5, 1, 2, 5)]
        for moment, delay in moments:
            seconds = [cost(delay, number % 3) for number in range(settings.rounds)]
            table.rows.append([moment, f"{statistics.median(seconds):.1f} s", f"{max(seconds):.1f} s"])
    return table


def drain_pause(settings: Settings) -> Table:
    table = Table("The longest gap between two tokens", ["While the work moves", "Median", "Slowest"])
    gaps: dict[str, list[float]] = {"off the worker": [], "back to it": []}
    with new_cluster(settings) as cluster:
        workers = cluster.workers(3, "--threads", settings.threads)
        port = _serve(cluster, settings, workers)
        for number in range(settings.rounds):
            worker, answer = workers[number % 3], _Answer(port)
            answer.first_token_after(0)
            for way, options in zip(gaps, [(), ("--undo",)], strict=True):
                first = len(answer.times) - 1
                cluster.tensorwire("drain", *options, worker.address).succeed()
                if options:
                    wait_for(lambda: all(len(each.executors) == 1 for each in workers), "the work to move back")
                answer.first_token_after(time.monotonic() + 1)
                gaps[way].append(max(after - before for before, after in itertools.pairwise(answer.times[first:])))
            answer.stop()
    table.rows += [[way, f"{statistics.median(each):.2f} s", f"{max(each):.2f} s"] for way, each in gaps.items()]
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

"""Runs llama-bench through each contender, in turns, so that a busy moment of the machine hits them all alike.

Unless a benchmark says otherwise, Tensorwire has its defaults: recovery is on, and workers see no llama.cpp.
"""

import dataclasses
import json
import socket
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tests.cluster import ROOT, Argument, Cluster, Environment, Process, Relay, free_port, wait_for
from tests.fixtures import models

OURS, UPSTREAM = "Tensorwire", "upstream"
SLOWEST = 1800  # Seconds.


@dataclass
class Settings:
    llama: Path
    rounds: int
    threads: int
    round_trip_ms: float
    mbit: float
    model: Path | None
    other_ggml: Path | None
    ik: Path | None
    folder: Path

    @property
    def upstream_server(self) -> Path:
        return self.llama / "bin/ggml-rpc-server"

    @property
    def contenders(self) -> list[str]:
        return [OURS, UPSTREAM] if self.upstream_server.exists() else [OURS]

    def write_model(self, base: models.Model, **changes: Any) -> Path:
        description = dataclasses.replace(base, **changes)
        path = self.folder / f"{abs(hash(description)):x}.gguf"
        if not path.exists():
            models.write(path, description)
        return path


@dataclass
class Table:
    title: str
    header: Sequence[str]
    rows: list[Sequence[str]] = field(default_factory=list)
    series: dict[str, dict[int, float]] = field(default_factory=dict)  # For the chart.

    def __str__(self) -> str:
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        return f"### {self.title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


@dataclass
class Target:
    """Somewhere to run: some workers of one contender, or with no addresses this process's own CPU."""

    cluster: Cluster
    addresses: Sequence[str] = ()
    is_upstream: bool = False
    relays: Sequence[Relay] = ()

    def start(self, model: Path, *options: Argument, threads: int = 1, env: Environment | None = None) -> Process:
        remote = ["--rpc", ",".join(self.addresses)] if self.addresses else []
        command = [self.cluster.llama / "bin/llama-bench", *remote, "-m", model, "-t", threads, "-o", "json", *options]
        is_ours = self.addresses and not self.is_upstream
        return self.cluster.client(*command, env=env) if is_ours else self.cluster.start(*command, env=env)

    def speed(self, model: Path, *options: Argument, threads: int = 1) -> float:
        """Tokens per second in the one test that the options name: the median of its repetitions."""
        (result,) = json.loads(self.start(model, *options, threads=threads).succeed(SLOWEST).output)
        if ("RPC" in result["backends"]) != bool(self.addresses):
            raise RuntimeError(f"llama-bench ran on {result['backends']}")
        return float(statistics.median(result["samples_ts"]))

    def time_first_token(self, model: Path, *options: Argument) -> tuple[float, float]:
        """Seconds from the program's start to its exit, and how many of them its one token took."""
        start = time.monotonic()
        process = self.start(model, "-p", 0, "-n", 1, "-r", 1, "--no-warmup", *options)
        process.popen.wait()  # With a timeout, Python would only look now and then.
        seconds = time.monotonic() - start
        return seconds, float(json.loads(process.succeed().output)[0]["avg_ns"]) / 1e9


def _start_upstream(cluster: Cluster, server: Path, threads: int, env: Environment | None) -> int:
    port = free_port()
    cache = {"LLAMA_CACHE": f"{cluster.folder}/upstream-{port}/"}
    cluster.start(server, "-H", "127.0.0.1", "-p", port, "-t", threads, "-c", env={**cache, **(env or {})})

    def listens() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_for(listens, "upstream's server")
    return port


def deploy(
    cluster: Cluster,
    settings: Settings,
    contender: str,
    count: int,
    *,
    link: Sequence[Argument] = (),
    threads: int = 1,
    env: Environment | None = None,
    options: Sequence[Argument] = (),
) -> Target:
    """Starts workers, each with a cache of its own, and behind a relay with the options `link` if there are any.

    `options` are for our workers alone.
    """
    if contender == UPSTREAM:
        ports = [_start_upstream(cluster, settings.upstream_server, threads, env) for _ in range(count)]
    else:
        caches = [tempfile.mkdtemp(dir=cluster.folder) for _ in range(count)]
        ports = [cluster.worker("--threads", threads, "--cache-dir", cache, *options, env=env).port for cache in caches]
    relays = [cluster.relay(port, *link) for port in ports if link]
    addresses = [relay.address for relay in relays] or [f"127.0.0.1:{port}" for port in ports]
    return Target(cluster, addresses, contender == UPSTREAM, relays)


@contextmanager
def new_cluster(settings: Settings) -> Iterator[Cluster]:
    # Not under /tmp, which is often memory.
    with tempfile.TemporaryDirectory(dir=ROOT / ".deps") as folder:
        cluster = Cluster(Path(folder), settings.llama)
        try:
            yield cluster
        finally:
            cluster.close()


def in_turns(rounds: int, targets: Mapping[str, Target], measure: Callable[[Target], float]) -> dict[str, list[float]]:
    samples: dict[str, list[float]] = {name: [] for name in targets}
    for number in range(rounds):
        for name in list(targets)[:: -1 if number % 2 else 1]:
            samples[name].append(measure(targets[name]))
    return samples


def medians(samples: Mapping[str, Sequence[float]]) -> dict[str, float]:
    return {name: statistics.median(values) for name, values in samples.items()}

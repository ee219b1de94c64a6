"""How good plans are, and how long they take to make."""

import json
import re
import statistics
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tests.bench import cpu
from tests.bench.rig import SLOWEST, Settings, Table, Target, new_cluster
from tests.bench.speed import small_model
from tests.bench.tensor_split import paced_workers
from tests.cluster import BUILD, Argument, Cluster, Environment, mock, rpc
from tests.fixtures import models

DENSE = models.Model(
    layers=32, embedding=1024, feed_forward=2816, heads=16, kv_heads=4, vocabulary=4096, weight_type="Q8_0"
)
DECODE = ("-p", 0, "-n", 8, "-r", 5)


@dataclass
class Case:
    name: str
    model: Path
    workers: Sequence[Environment]
    share: float  # Each worker's memory cap, over what llama.cpp allocates for the whole model on one worker.
    link: Sequence[Argument] = ()
    options: Sequence[Argument] = ("--workers-only",)


def footprint(cluster: Cluster, model: Path) -> float:
    worker = cluster.worker(env=mock(cluster.llama, pace_us=0))
    log = Target(cluster, [worker.address]).start(model, *DECODE, "-ngl", 99, "-v").succeed().log
    worker.stop()
    sizes = dict(re.findall(r"RPC0\S+ +(\w+) buffer size = +([\d.]+) MiB", log))
    return sum(float(size) for size in sizes.values()) * 2**20


def run_planned(cluster: Cluster, case: Case, places: str, *options: Argument) -> tuple[float, float, str]:
    """Tokens per second as predicted and as measured, and the plan as shown."""
    bench = (cluster.llama / "bin/llama-bench", "--rpc", places, "-m", case.model, "-t", 1, "-o", "json")
    process = cluster.client(
        "--plan", "--remeasure", *case.options, *bench, *(("-p", 0, "-r", 5, *options) if options else DECODE)
    ).succeed(SLOWEST)
    (predicted,) = re.findall(r"Predicted: .* \(([\d.]+) ms each\)", process.log)
    return 1000 / float(predicted), statistics.median(json.loads(process.output)[0]["samples_ts"]), process.log


def describe(errors: Sequence[float]) -> str:
    return f"{statistics.median(errors):+.0%} ({min(errors):+.0%} to {max(errors):+.0%})"


def compare(settings: Settings, case: Case) -> list[str]:
    with new_cluster(settings) as cluster:
        cap = f"{round(case.share * footprint(cluster, case.model)) >> 20}M"
        workers = [cluster.worker("--memory", cap, env=env) for env in case.workers]
        places = rpc([cluster.relay(worker.port, *case.link) if case.link else worker for worker in workers])
        unplanned = Target(cluster, places.split(","))
        own, planned, errors, gaps = [], [], [], []
        for _ in range(settings.rounds):
            own.append(unplanned.speed(case.model, *DECODE, "-ngl", 99))
            predicted, measured, shown = run_planned(cluster, case, places)
            planned.append(measured)
            errors.append(measured / predicted - 1)  # Of the time, which is the inverse.
            rates = [float(rate) for rate in re.findall(r"\nRPC\d .* ([\d.]+) GB/s", shown)]
            gaps.append(max(rates) / min(rates))
    gain = statistics.median(ours / theirs for ours, theirs in zip(planned, own, strict=True))
    return [
        case.name,
        f"{statistics.median(gaps):.1f}×",
        f"{case.share:.0%}",
        f"{statistics.median(own):.1f}",
        f"{statistics.median(planned):.1f} ({gain:.2f}×)",
        describe(errors),
    ]


def plan(settings: Settings) -> Table:
    header = ["Workers", "Gap", "Cap", "llama.cpp's split", "Plan", "Error of the predicted time"]
    table = Table("Tokens/s decoding on a fast and a slow worker", header)
    dense, four_bits = settings.write_model(DENSE), settings.write_model(DENSE, weight_type="Q4_0")
    mixture = settings.write_model(DENSE, layers=16, feed_forward=512, experts=16, experts_used=4)
    paced = [mock(settings.llama, pace_us=1000), mock(settings.llama, pace_us=5000)]
    # The slow CPU is the default engine without its vector kernels.
    real: list[Environment] = [{}, {"TENSORWIRE_CPU": "plain"}]
    for case in [
        Case("Paced", dense, paced, 0.75),
        Case("Paced", dense, paced, 1.05),
        Case("Paced, slow links", dense, paced, 0.75, link=("--round-trip-ms", settings.round_trip_ms)),
        Case("CPUs, Q4_0", four_bits, real, 0.75),
        Case("CPUs, Q4_0", four_bits, real, 1.05),
        Case("CPUs, Q8_0", dense, real, 0.75),
        Case("CPUs, Q8_0", dense, real, 1.05),
        Case("CPUs, experts", mixture, real, 0.75),
        Case("CPUs and the client's, 135M", small_model(settings), real, 1, options=()),
    ]:
        table.rows.append(compare(settings, case))
    return table


def plan_split(settings: Settings) -> Table:
    header = [
        "Workers",
        "Round trip",
        "Chosen",
        "Plan",
        "`-sm layer`",
        "Error of the predicted time",
        "For `-sm layer`",
    ]
    table = Table("Tokens/s decoding on equal workers, with the split that a plan chooses", header)
    wide, paced = paced_workers(settings)
    billion = settings.write_model(cpu.DENSE, weight_type="Q4_0")
    for name, model, env, count, trip in [
        *(("4 paced", wide, paced, 4, trip) for trip in (0.2, 2, 10)),
        ("2 CPUs, 1B Q4_0", billion, {}, 2, 0),
    ]:
        with new_cluster(settings) as cluster:
            # A plan puts no two CPUs of one host in a tensor split, so each worker has a loopback address of its own.
            hosts = ["127.0.0.1" if trip else f"127.0.0.{number + 1}" for number in range(count)]
            workers = [cluster.worker("--host", host, env=env) for host in hosts]
            places = ",".join(
                cluster.relay(worker.port, "--round-trip-ms", trip).address if trip else f"{host}:{worker.port}"
                for host, worker in zip(hosts, workers, strict=True)
            )
            case = Case(name, model, (), 1)
            runs = [
                [run_planned(cluster, case, places, "-n", 2 if trip else 16, *mode) for _ in range(settings.rounds)]
                for mode in [(), ("-sm", "layer")]
            ]
        chosen = ", ".join(sorted({re.findall(r"Split by (\w+)", shown)[0] for _, _, shown in runs[0]}))
        speeds = [f"{statistics.median(measured for _, measured, _ in rounds):.1f}" for rounds in runs]
        errors = [describe([measured / predicted - 1 for predicted, measured, _ in rounds]) for rounds in runs]
        table.rows.append([name, f"{trip:g} ms" if trip else "loopback", chosen, *speeds, *errors])
    return table


def solver(_: Settings) -> Table:
    header = ["For", "Slowest, 64 devices", "Slowest, 8 devices", "Search against exact, mean", "Worst", "Fits missed"]
    table = Table("The solver on seeded clusters, for 128 layers, in CPU time", header)
    for line in subprocess.check_output([BUILD / "bin/tw-solver-bench"], text=True).splitlines():
        row = json.loads(line)
        times = [f"{row[name]:.2f} s" for name in ("large", "exact")]
        gaps = [f"{row[name] - 1:+.1%}" for name in ("mean", "worst")]
        table.rows.append([row["for"], *times, *gaps, f"{row['missed']} of {row['seeds']}"])
    return table

"""What `-sm tensor` gains, and what its all-reduces cost."""

import statistics
from pathlib import Path

from tests.bench import cpu
from tests.bench.rig import OURS, UPSTREAM, Settings, Table, Target, deploy, in_turns, medians, new_cluster
from tests.cluster import Argument, mock
from tests.fixtures import models

TENSOR: tuple[Argument, ...] = ("-sm", "tensor", "-fa", "on")
TINY = models.Model(layers=8, embedding=512, feed_forward=1536, heads=8, kv_heads=4, weight_type="Q4_0")
# Any of 8 devices gets a share of every matrix, and the sums are as wide as those of a 1B model.
WIDE = models.Model(layers=32, embedding=2048, feed_forward=2048, heads=32, kv_heads=8, weight_type="Q4_0")
PACED_SECONDS = 0.4  # for a token on one worker


def tensor_split(settings: Settings) -> Table:
    """Upstream's two servers sum over a connection of their own, which no relay would delay, so this is on loopback."""
    ways = {"1 worker, 1 thread": (1, 1), "1 worker, 2 threads": (1, 2), "2 workers, 1 thread each": (2, 1)}
    table = Table("Tokens/s decoding on loopback", ["Model", "Backend", *ways, "Against 2 threads", "Against upstream"])
    for name, description, tokens in [("1B Q4_0", cpu.DENSE, 16), ("8 layers, 512 wide", TINY, 256)]:
        model = settings.write_model(description, weight_type="Q4_0")
        with new_cluster(settings) as cluster:
            targets = {
                f"{contender}, {way}": deploy(cluster, settings, contender, count, threads=threads)
                for contender in settings.contenders
                for way, (count, threads) in ways.items()
            }

            def measure(target: Target, model: Path = model, tokens: int = tokens) -> float:
                split = TENSOR if len(target.addresses) > 1 else ("-fa", "on")
                return target.speed(model, "-p", 0, "-n", tokens, "-r", 5, *split)

            samples = in_turns(settings.rounds, targets, measure)
        _, threaded, split = ways
        for contender in settings.contenders:
            ratios = [
                f"{statistics.median(a / b for a, b in zip(samples[f'{contender}, {split}'], base, strict=True)):.2f}×"
                if base
                else ""
                for base in (samples[f"{contender}, {threaded}"], samples.get(f"{UPSTREAM}, {split}"))
            ]
            table.rows.append(
                [name, contender, *(f"{medians(samples)[f'{contender}, {w}']:.1f}" for w in ways), *ratios]
            )
    return table


def paced_workers(settings: Settings) -> tuple[Path, dict[str, Argument]]:
    """A model, and the environment of a worker that takes PACED_SECONDS for a token of it."""
    model = settings.write_model(WIDE)
    return model, mock(settings.llama, pace_mbps=round(model.stat().st_size / PACED_SECONDS / 1e6))


def tensor_scaling(settings: Settings) -> Table:
    trips = [0.2, 1, 5, 10]
    table = Table("Speed of decoding on paced workers, against one", ["Workers", *(f"{trip:g} ms" for trip in trips)])
    model, paced = paced_workers(settings)
    decode = ("-p", 0, "-n", 2, "-r", settings.rounds)
    with new_cluster(settings) as cluster:
        alone = deploy(cluster, settings, OURS, 1, env=paced).speed(model, *decode, "-fa", "on")
    table.rows.append([f"1 ({1000 / alone:.0f} ms a token)", *[""] * len(trips)])
    for count in [2, 4, 8]:
        table.rows.append(row := [str(count)])
        for trip in trips:
            with new_cluster(settings) as cluster:
                target = deploy(cluster, settings, OURS, count, link=("--round-trip-ms", trip), env=paced)
                row.append(f"{target.speed(model, *decode, *TENSOR) / alone:.2f}×")
    return table


def all_reduce(settings: Settings) -> Table:
    """The difference between two depths of model leaves out the trips to and from the client."""
    one_way = settings.round_trip_ms / 2
    table = Table(
        f"One all-reduce of a token at a round trip of {2 * one_way:g} ms", ["Workers", "Time", "One-way trips"]
    )
    depths = [2, 10]
    for count in [2, 3, 4, 8]:
        with new_cluster(settings) as cluster:
            link, idle = ("--round-trip-ms", 2 * one_way), mock(settings.llama, pace_us=0)
            target = deploy(cluster, settings, OURS, count, link=link, env=idle)
            decode = ("-p", 0, "-n", 4, "-r", 2 * settings.rounds, *TENSOR)
            shallow, deep = (1000 / target.speed(settings.write_model(WIDE, layers=n), *decode) for n in depths)
        ms = (deep - shallow) / (2 * (depths[1] - depths[0]))
        table.rows.append([str(count), f"{ms:.2f} ms", f"{ms / one_way:.2f}"])
    return table


def all_reduce_bytes(settings: Settings) -> Table:
    """Counts what the relays carry to each worker, so with all framing and encryption, and with the client's commands.

    The difference between two lengths of run leaves out the weights, and that between two depths the prompt's inputs.
    """
    header = ["Workers", "Limit", "Least on a link", "Most on a link"]
    table = Table("Bytes on each worker's link for a prompt, as a multiple of the bytes summed", header)
    depths, repeats, tokens = [2, 6], [1, 4], 512
    summed = 2 * (depths[1] - depths[0]) * (repeats[1] - repeats[0]) * tokens * WIDE.embedding * 4
    for count in [2, 3, 4, 8]:
        with new_cluster(settings) as cluster:
            link, idle = ("--round-trip-ms", 0.2, "--mbit", 10 * settings.mbit), mock(settings.llama, pace_us=0)
            target = deploy(cluster, settings, OURS, count, link=link, env=idle, options=["--no-cache"])
            carried = [0] * count
            for layers, repeat, sign in [(0, 0, 1), (0, 1, -1), (1, 0, -1), (1, 1, 1)]:
                before = [relay.bytes_in for relay in target.relays]
                model = settings.write_model(WIDE, layers=depths[layers])
                target.speed(model, "-p", tokens, "-n", 0, "-r", repeats[repeat], *TENSOR)
                for i, relay in enumerate(target.relays):
                    carried[i] += sign * (relay.bytes_in - before[i])
        limit = 2 * (count - 1) / count
        shares = [amount / summed for amount in (min(carried), max(carried))]
        table.rows.append([str(count), f"{limit:.3f}", *(f"{s:.3f} ({s / limit - 1:+.1%})" for s in shares)])
    return table

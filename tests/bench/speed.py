"""How fast tokens come."""

import itertools
import json
import statistics
import subprocess
from pathlib import Path

from tests.bench.rig import OURS, UPSTREAM, Settings, Table, Target, deploy, in_turns, medians, new_cluster
from tests.cluster import BUILD, Argument, hosting, mock
from tests.fixtures import models

SAME_KERNELS = f"{OURS}, `ggml:CPU`"
# The shape of SmolLM2-135M.
SMALL = models.Model(
    layers=30, embedding=576, feed_forward=1536, heads=9, kv_heads=3, vocabulary=49152, weight_type="Q8_0"
)


def small_model(settings: Settings) -> Path:
    return settings.model or settings.write_model(SMALL)


def loopback(settings: Settings) -> Table:
    names = [*settings.contenders, SAME_KERNELS]
    table = Table("One loopback worker against a local run", ["Tokens/s", "Local", *names])
    with new_cluster(settings) as cluster:
        targets = {"local": Target(cluster)}
        targets |= {name: deploy(cluster, settings, name, 1, threads=settings.threads) for name in settings.contenders}
        targets[SAME_KERNELS] = deploy(
            cluster, settings, OURS, 1, threads=settings.threads, options=hosting(settings.llama)
        )
        for work, options in [("Prompt of 128", ("-p", 128, "-n", 0)), ("Decode", ("-p", 0, "-n", 16))]:

            def measure(target: Target, options: tuple[Argument, ...] = options) -> float:
                return target.speed(small_model(settings), *options, "-r", 3, threads=settings.threads)

            samples = in_turns(settings.rounds, targets, measure)
            row = [work, f"{medians(samples)['local']:.1f}"]
            for name in names:
                ratios = [remote / local for remote, local in zip(samples[name], samples["local"], strict=True)]
                row.append(f"{medians(samples)[name]:.1f} ({statistics.median(ratios):.2f}×)")
            table.rows.append(row)
    return table


def latency(settings: Settings) -> Table:
    """Two ways to leave computing out. Subtracting a local run still counts the workers' colder caches as network, and
    the difference between the engines too, which is why the model is tiny."""
    trip = settings.round_trip_ms
    ways = {"idle devices": mock(settings.llama, pace_us=0), "real, less local": {}}
    header = [f"{name}, {way}" for way in ways for name in settings.contenders]
    table = Table(f"Network time per token at a round trip of {trip:g} ms", ["Workers", "Limit", *header])
    model = settings.write_model(models.DEEP, layers=15)
    for count in [1, 2, 4, 8]:
        limit = (count + 1) / 2 * trip
        table.rows.append(row := [str(count), f"{limit:g} ms"])
        table.series.setdefault("physical limit", {})[count] = limit
        # One long run each, since upstream takes far longer to start than to generate.
        options = ("-p", 0, "-n", 8, "-r", 3 * settings.rounds, "-ts", "/".join("1" * count))
        for env, name in itertools.product(ways.values(), settings.contenders):
            with new_cluster(settings) as cluster:
                target = deploy(cluster, settings, name, count, link=("--round-trip-ms", trip), env=env)
                ms = 1000 / target.speed(model, *options) - (
                    0 if env else 1000 / Target(cluster).speed(model, *options)
                )
            row.append(f"{ms:.1f} ms ({ms / limit:.2f}×)")
            table.series.setdefault(name, {}).setdefault(count, ms)
    return table


def pipeline(settings: Settings) -> Table:
    table = Table(
        "A prompt of 16 micro-batches on 4 paced devices, against 1", ["Options", "Limit", *settings.contenders]
    )
    model = settings.write_model(models.DENSE, layers=8, embedding=1024, heads=8, weight_type="Q8_0", context=8192)
    link = ("--round-trip-ms", 1, "--mbit", 10 * settings.mbit)
    for micro_batch in [64, 512]:
        # A device takes 60 ms for its two layers of a micro-batch.
        paced = mock(settings.llama, pace_us=round(30_000 / micro_batch))
        prompt = ("-p", 16 * micro_batch, "-b", 16 * micro_batch, "-ub", micro_batch, "-n", 0, "-fa", "on", "-r", 3)
        with new_cluster(settings) as cluster:
            alone = deploy(cluster, settings, OURS, 1, env=paced).speed(model, *prompt, "--no-warmup")
            targets = {name: deploy(cluster, settings, name, 4, link=link, env=paced) for name in settings.contenders}
            for placement in [[], ["-ot", "token_embd=CPU"]]:
                options: tuple[Argument, ...] = (*prompt, "--no-warmup", "-ts", "2/2/2/3", *placement)
                speedups = [f"{target.speed(model, *options) / alone:.2f}×" for target in targets.values()]
                table.rows.append([f"`-ub {micro_batch}{' -ot …' if placement else ''}`", f"{64 / 19:.2f}×", *speedups])
    return table


def overhead(settings: Settings) -> Table:
    table = Table("A token on loopback with no computing at all", ["Bytes out, back", "Bare CURVE exchange", OURS])
    with new_cluster(settings) as cluster:
        target = deploy(cluster, settings, OURS, 1, env=mock(settings.llama, pace_us=0))
        options = ("-p", 0, "-r", 5, "--no-warmup")
        runs = [target.start(small_model(settings), *options, "-n", n).succeed().counts()[0] for n in (1, 1, 101)]
        out, back = ((runs[2][name] - runs[1][name]) // 500 for name in ("sent", "received"))
        bare, ours = [], []
        for _ in range(settings.rounds):
            bare.append(float(subprocess.check_output([BUILD / "bin/tw-exchange", str(out), str(back)])))
            ours.append(1000 / target.speed(small_model(settings), *options, "-n", 100))
    table.rows.append([f"{out:,}, {back:,}", f"{statistics.median(bare):.2f} ms", f"{statistics.median(ours):.2f} ms"])
    return table


def graph_cost(settings: Settings) -> Table:
    table = Table("Decoding, validating and compiling a graph", ["Layers", "On the wire", "Time"])
    for layers in [30, 300]:
        with new_cluster(settings) as cluster:
            target, trace, times = deploy(cluster, settings, OURS, 1), cluster.folder / "trace.json", []
            for _ in range(settings.rounds):
                options = ("-p", 0, "-n", 1, "-r", 1, "-ngl", 999)
                model = settings.write_model(models.DEEP, layers=layers)
                (counts,) = target.start(model, *options, env={"TENSORWIRE_TRACE": trace}).succeed().counts()
                times += [event["dur"] for event in json.loads(trace.read_text()) if event["name"] == "compile"]
        table.rows.append(
            [str(layers), f"{counts['graph_bytes']:,} bytes", f"{statistics.median(times) / 1000:.1f} ms"]
        )
    return table


def draw_latency(table: Table, path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tensorwire"})
    figure, axes = pyplot.subplots(figsize=(6, 3.4), layout="constrained")
    styles = {"physical limit": "k--", OURS: "C0o-", UPSTREAM: "C3s-"}
    for name, points in table.series.items():
        axes.plot(list(points), list(points.values()), styles[name], label=name)
    axes.set(title=table.title, xlabel="workers", ylabel="ms", xticks=[1, 2, 4, 8], ylim=0)
    axes.legend(frameon=False)
    figure.savefig(path, metadata={"Date": None})

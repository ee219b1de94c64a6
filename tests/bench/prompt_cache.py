"""What it costs llama-server to move sequences between its workers and its prompt cache."""

import contextlib
import json
import statistics
import time
import urllib.request
from pathlib import Path
from typing import Any

from tests.bench.rig import OURS, UPSTREAM, Settings, Table, deploy, new_cluster
from tests.cluster import LLAMA, Argument, free_port, wait_for
from tests.fixtures import models

PROMPTS = [f"{word} is what this one of the four prompts is about" for word in ("Iron", "Salt", "Wool", "Clay")]
ROUND_TRIP_MS = 5
WORKERS = 2
# With these, llama-server has the same slots and cells as by default, and saves nothing.
NO_CACHE: tuple[Argument, ...] = ("--cache-ram", 0, "-np", 4, "-kvu")


def _call(port: int, path: str, body: dict[str, Any] | None = None) -> Any:
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", json.dumps(body).encode() if body else None)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=600) as response:
        return json.load(response)


def _serve(settings: Settings, contender: str, llama: Path, model: Path, *options: Argument) -> tuple[float, int]:
    """Seconds that a new prompt takes after four parallel requests, and the waits of the server's whole life."""
    with new_cluster(settings) as cluster:
        target = deploy(cluster, settings, contender, WORKERS, link=("--round-trip-ms", ROUND_TRIP_MS))
        port = free_port()
        command = (
            llama / "bin/llama-server",
            "-m",
            model,
            "-t",
            1,
            "--port",
            port,
            "--rpc",
            ",".join(target.addresses),
        )
        server = (cluster.client if contender == OURS else cluster.start)(*command, *options)

        def is_healthy() -> bool:
            with contextlib.suppress(OSError):
                return bool(_call(port, "/health"))
            return False

        wait_for(is_healthy, "llama-server")
        greedy = {"temperature": 0, "ignore_eos": True}
        _call(port, "/completion", {"prompt": PROMPTS, "n_predict": 40, **greedy})
        start = time.monotonic()
        _call(port, "/completion", {"prompt": "Now for something else", "n_predict": 1, **greedy})
        seconds = time.monotonic() - start
        server.stop()
        return seconds, sum(counts["waits"] for counts in server.counts())


def prompt_cache(settings: Settings) -> Table:
    model = settings.model or settings.write_model(models.DEEP, embedding=192, heads=3, kv_heads=3)
    table = Table(
        f"A new prompt after four parallel requests, on {WORKERS} workers {ROUND_TRIP_MS} ms away",
        ["Client", "Backend", "Seconds", "Without the prompt cache", "Waits that the cache adds"],
    )
    rows = [("1.0", settings.llama, contender) for contender in settings.contenders] + [("0.12", LLAMA, OURS)]
    for release, llama, contender in rows:
        # Upstream's turn may take a minute, and varies little.
        turns = [
            _serve(settings, contender, llama, model) for _ in range(1 if contender == UPSTREAM else settings.rounds)
        ]
        bare_seconds, bare_waits = _serve(settings, contender, llama, model, *NO_CACHE)
        waits = str(max(waits for _, waits in turns) - bare_waits) if contender == OURS else ""
        seconds = statistics.median(seconds for seconds, _ in turns)
        table.rows.append([f"ggml {release}", contender, f"{seconds:.2f}", f"{bare_seconds:.2f}", waits])
    return table

"""Ways to run llama.cpp and look at what it computed.

Programs get llama.cpp's default flags, but for one thread. They are of the release `llama`, by default the cluster's.
"""

import contextlib
import json
import re
import signal
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
import pytest

from tests.cluster import BUILD, INSTALLED, LLAMA_1, RELEASES, Process, free_port, rpc, wait_for

PROMPT = "The quick brown fox jumps over the lazy dog, twice."
ON_WORKERS = ("--fit", "off", "-ngl", 99)  # for tests in which llama.cpp must not fit the model to the memory
ROUNDING = 1e-4  # The squared error, relative to the logits, by which other kernels may differ on F32 weights.
MIB = 1 << 20
WHOLE_OUTPUT = {"LD_PRELOAD": BUILD / "lib/liblinger.so"}
NO_CHECKPOINTS = {"TENSORWIRE_CHECKPOINT": 3600}  # for counts, since a slow machine would see more of them
WORKER_LOST = 69
DECODE_FAILED = 1  # llama.cpp's own status, when it was told in time
GREEDY = {"temperature": 0, "ignore_eos": True, "cache_prompt": False, "return_tokens": True}

# Flags of 0.12 that 1.0 has replaced.
RESPELLED = {"--no-mmap": ("--load-mode", "none"), "--mlock": ("--load-mode", "mmap+mlock")}

# Runs a test once with each release as its cluster's.
both_releases = pytest.mark.parametrize("release", RELEASES.values(), ids=RELEASES)


def start(cluster, program, model, places, *options, env=None, llama=None, build=INSTALLED, launcher=()):
    """With no places, a plain local run that Tensorwire has no part in."""
    llama = llama or cluster.llama
    command = [llama / "bin" / program, "-m", model, "-t", 1]
    if llama == LLAMA_1:
        options = [word for option in options for word in RESPELLED.get(option, [option])]
    env = {**WHOLE_OUTPUT, **(env or {})}
    if not places:
        return cluster.start(*command, *options, env=env)
    return cluster.client(*launcher, *command, "--rpc", rpc(places), *options, env=env, build=build)


@dataclass
class Run:
    logits: np.ndarray
    process: Process

    @property
    def devices(self):
        """Where layers were put."""
        return set(dict(re.findall(r"layer +(\d+) assigned to device (\w+)", self.process.log)).values())

    def error_against(self, expected):
        return np.square(self.logits - expected.logits).sum() / np.square(expected.logits).sum()


def logits(cluster, model, places=(), *options, prompt=PROMPT, **how):
    path = cluster.folder / f"logits-{len(cluster.processes)}.gguf"
    process = start(cluster, "llama-results", model, places, "-p", prompt, "-o", path, "-v", *options, **how).succeed()
    tensors = {tensor.name: tensor.data for tensor in gguf.GGUFReader(path).tensors}
    values = np.array(tensors["logits"]).reshape(tensors["tokens"].size, -1)
    assert np.isfinite(values).all() and values.std() > 0.1
    return Run(values, process)


def _remote_and_local(cluster, model, places, *options, prompt=PROMPT, llama=None, remote_options=(), **how):
    remote = logits(cluster, model, places, *options, *remote_options, prompt=prompt, llama=llama, **how)
    assert any(device.startswith("RPC") for device in remote.devices)
    return remote, logits(cluster, model, (), *options, prompt=prompt, llama=llama)


def assert_same(cluster, model, places, *options, **how):
    """Bit for bit the logits of a local run, which takes workers that host the client's release."""
    remote, local = _remote_and_local(cluster, model, places, *options, **how)
    np.testing.assert_array_equal(remote.logits, local.logits)
    return remote


def assert_close(cluster, model, places, *options, tolerance=ROUNDING, **how):
    """The logits of a local run, within the rounding of other kernels."""
    remote, local = _remote_and_local(cluster, model, places, *options, **how)
    assert remote.error_against(local) < tolerance
    return remote


def assert_undisturbed(cluster, model, places, *options, prompt=PROMPT):
    """Bit for bit the logits of a new default worker that has no cache and a direct link."""
    remote = logits(cluster, model, places, *options, prompt=prompt)
    with plain_worker(cluster) as worker:
        expected = logits(cluster, model, [worker], *options, prompt=prompt)
    assert remote.devices == {f"RPC{number}" for number in range(len(places))} and expected.devices == {"RPC0"}
    np.testing.assert_array_equal(remote.logits, expected.logits)
    return remote


@contextlib.contextmanager
def plain_worker(cluster):
    worker = cluster.worker("--no-cache")
    yield worker
    assert worker.stop() == 0


def undisturbed_text(cluster, model, tokens, *options):
    """What `generate` prints on the default engine when nothing goes wrong."""
    with plain_worker(cluster) as worker:
        client = generate(cluster, model, [worker], tokens, *options).succeed()
    assert client.counts()[0]["runs"] >= tokens and not warnings(client)
    return client.output


def generate(cluster, model, places, tokens, *options, **how):
    """Starts a greedy completion."""
    greedy = ("-p", PROMPT, "-n", tokens, "--temp", 0, "--ignore-eos", "-no-cnv")
    return start(cluster, "llama-completion", model, places, *greedy, *options, **how)


def wait_until_generating(process):
    wait_for(lambda: len(process.output) > len(PROMPT) + 20 or not process.running, "the first tokens")
    assert process.running, process.log


def warnings(client):
    return re.findall(r"tensorwire: warning: (.*)", client.log)


def assert_fails_naming(client, address, cause):
    assert client.wait() in (WORKER_LOST, DECODE_FAILED)
    errors = [line for line in client.log.splitlines() if "tensorwire: error:" in line]
    assert errors and all(address in line for line in errors) and cause in client.log


def workload(cluster, matrices, places, rounds=3, seed=0, env=None):
    """Starts tools/workload.c, which exits with 0 if its results are right."""
    return cluster.client(
        BUILD / "bin/tw-workload", matrices, rounds, seed, env={"TENSORWIRE_RPC": rpc(places), **(env or {})}
    )


class Server:
    def __init__(self, cluster, model, places, *options, waits=True, **how):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.process = start(cluster, "llama-server", model, places, "--port", port, *options, **how)
        if waits:
            self.ready()

    def ready(self):
        wait_for(lambda: self._is_healthy() and self._handles_sigterm(), "llama-server")
        return self

    def _handles_sigterm(self):
        """The server installs its handler a moment after it says that it is healthy."""
        caught = re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{self.process.popen.pid}/status").read_text())[1]
        return int(caught, 16) >> (signal.SIGTERM - 1) & 1

    def _is_healthy(self):
        assert self.process.running, self.process.log
        with contextlib.suppress(OSError):
            return self.call("/health")

    def _open(self, path, body):
        request = urllib.request.Request(self.url + path, None if body is None else json.dumps(body).encode())
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=300)

    def call(self, path, body=None):
        with self._open(path, body) as response:
            return json.load(response)

    def stream(self, into, prompt, tokens, **more):
        """Appends the tokens, with their probabilities, as they come."""
        body = {"prompt": prompt, "n_predict": tokens, **GREEDY, "stream": True, **more}
        with self._open("/completion", body) as response:
            for line in filter(bytes.strip, response):
                event = json.loads(line.removeprefix(b"data: "))
                into.append((event["tokens"], event.get("completion_probabilities")))

    def complete(self, prompt, tokens, **more):
        return self.call("/completion", {"prompt": prompt, "n_predict": tokens, **GREEDY, **more})["tokens"]

"""Starts workers, relays and llama.cpp on loopback, for the end-to-end tests and the benchmarks."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("TW_BUILD", ROOT / "build"))
LLAMA = ROOT / ".deps/llama"
PATIENCE = 120  # Seconds after which something counts as hanging.

Argument = str | int | float | Path
Environment = Mapping[str, Argument]
T = TypeVar("T")
# A cluster's workers default to ggml's CPU, whose logits are those of a local run. This undoes that.
VECTORS: Environment = {"TENSORWIRE_CPU": ""}


def wait_for(condition: Callable[[], T | None], what: str) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.01)
    return result


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def memory_of(pid: int, field: str = "RssAnon") -> int:
    """Bytes, or 0 for a process that has gone."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        if found := re.search(rf"{field}:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text()):
            return 1024 * int(found[1])
    return 0


class Process:
    """A program whose output goes to files, so that it can be read at any time."""

    def __init__(self, command: Sequence[Argument], environment: Environment, stem: Path) -> None:
        self._output, self._log = stem.with_suffix(".out"), stem.with_suffix(".log")
        with self._output.open("w") as output, self._log.open("w") as log:
            self.popen = subprocess.Popen(
                [str(word) for word in command],
                env={name: str(value) for name, value in environment.items()},
                cwd=stem.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=log,
            )
        self.pid = self.popen.pid

    @property
    def output(self) -> str:
        return self._output.read_text(errors="replace")

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    @property
    def running(self) -> bool:
        return self.popen.poll() is None

    def wait(self, timeout: float = PATIENCE) -> int:
        return self.popen.wait(timeout)

    def succeed(self, timeout: float = PATIENCE) -> "Process":
        if status := self.wait(timeout):
            raise RuntimeError(f"{self.popen.args!r} ended with {status}:\n{self.output[-3000:]}{self.log[-3000:]}")
        return self

    def wait_for_log(self, pattern: str) -> re.Match[str]:
        def search() -> re.Match[str] | None:
            was_running = self.running
            found = re.search(pattern, self.log)
            if not found and not was_running:
                raise RuntimeError(f"ended without logging {pattern!r}:\n{self.log[-3000:]}")
            return found

        return wait_for(search, pattern)

    def counts(self) -> list[dict[str, int]]:
        """What a client logged about each worker as it exited."""
        lines = re.findall(r"worker \S+: (messages=.*)", self.log)
        return [{name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", line)} for line in lines]

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        # In this order, because a later SIGCONT could cancel the stop with which LeakSanitizer inspects an exit.
        self.popen.send_signal(signal.SIGCONT)
        self.popen.send_signal(how)
        return self.wait()


class Worker(Process):
    port = 0

    def listening(self) -> "Worker":
        self.port = int(self.wait_for_log(r"listening on \S+:(\d+)\n")[1])
        return self

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    @property
    def executors(self) -> list[int]:
        return [int(pid) for pid in Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split()]


class Relay:
    """A worker's network link, with a chosen delay and rate. See tools/relay.c."""

    def __init__(self, options: Sequence[Argument]) -> None:
        command = [str(word) for word in (BUILD / "bin/tw-relay", *options)]
        self.popen = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.address = f"127.0.0.1:{self._read()}"

    def _read(self) -> str:
        assert self.popen.stdout
        return str(self.popen.stdout.readline().strip())

    def tell(self, command: str) -> str:
        print(command, file=self.popen.stdin, flush=True)
        return self._read()

    @property
    def bytes_in(self) -> int:
        return int(self.tell("count").split()[0])


def rpc(places: Sequence[Worker | Relay]) -> str:
    return ",".join(place.address for place in places)


class Cluster:
    """Owns processes and a folder with their keys, caches and logs. Close it to end them all."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.key_file = folder / "config/tensorwire/key"
        self.processes: list[Process] = []
        self.relays: list[Relay] = []
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(("TENSORWIRE_", "LLAMA_"))
        }
        self.environment: dict[str, Argument] = {
            **inherited,
            "XDG_CONFIG_HOME": folder / "config",
            "XDG_CACHE_HOME": folder / "cache",
            "LLAMA_PREFIX": LLAMA,
            "TENSORWIRE_LOG": "info",
            "TENSORWIRE_CPU": "plain",
            "GGML_DISABLE_VULKAN": 1,
            "GGML_NO_BACKTRACE": 1,
            "ASAN_OPTIONS": "verify_asan_link_order=0",
        }

    def _stem(self, program: Argument) -> Path:
        return self.folder / f"{len(self.processes)}-{Path(str(program)).name}"

    def _environment(self, changes: Environment | None) -> Environment:
        """An empty value removes the variable."""
        return {name: value for name, value in {**self.environment, **(changes or {})}.items() if value != ""}

    def start(self, *command: Argument, env: Environment | None = None) -> Process:
        self.processes.append(Process(command, self._environment(env), self._stem(command[0])))
        return self.processes[-1]

    def client(self, *command: Argument, env: Environment | None = None) -> Process:
        return self.start(BUILD / "bin/tensorwire", "run", *command, env=env)

    def start_worker(
        self, *options: Argument, env: Environment | None = None, launcher: Sequence[Argument] = (), build: Path = BUILD
    ) -> Worker:
        worker = Worker([*launcher, build / "bin/rpc-worker", *options], self._environment(env), self._stem("worker"))
        self.processes.append(worker)
        return worker

    def workers(self, count: int, *options: Argument, env: Environment | None = None) -> list[Worker]:
        defaults = ("--host", "127.0.0.1", "--port", 0, "--threads", 1)
        started = [self.start_worker(*defaults, *options, env=env) for _ in range(count)]
        return [worker.listening() for worker in started]

    def worker(self, *options: Argument, env: Environment | None = None) -> Worker:
        return self.workers(1, *options, env=env)[0]

    def relay(self, port: int, *options: Argument) -> Relay:
        self.relays.append(Relay(["--to", port, *options]))
        return self.relays[-1]

    def close(self) -> None:
        for process in reversed(self.processes):
            process.stop(signal.SIGTERM if isinstance(process, Worker) else signal.SIGKILL)
        for relay in self.relays:
            relay.popen.communicate()


def mock(**settings: Argument) -> Environment:
    """A worker's environment for the mock GPU of tools/mock_backend.c, as in mock(devices=2)."""
    variables = {f"MOCK_{name.upper()}": value for name, value in settings.items()}
    return {"GGML_BACKEND_PATH": BUILD / "lib/libmock-backend.so", **variables}

"""A client written from docs/protocol.md alone, which can also say what the real one never would."""

import hashlib
import hmac
import struct
import subprocess
import tempfile
from types import SimpleNamespace

import zmq
from google.protobuf import descriptor_pb2, message_factory
from zmq.utils import z85

from tests.cluster import PATIENCE, ROOT


def _load_schema():
    with tempfile.NamedTemporaryFile() as compiled:
        subprocess.run(["protoc", "-I", ROOT / "proto", "-o", compiled.name, "tensorwire.proto"], check=True)
        classes = message_factory.GetMessages(descriptor_pb2.FileDescriptorSet.FromString(compiled.read()).file)
    return SimpleNamespace(**{name.removeprefix("tw."): value for name, value in classes.items()})


tw = _load_schema()
CHUNK = 1 << 20
NUMBERED = ("ready", "batch", "reply", "route", "route_state", "delivery", "bypass")


def key_pair(key_file, role):
    """HKDF-SHA256 without a salt, as (public, secret)."""
    cluster_key = bytes.fromhex(key_file.read_text().split()[0].removeprefix("tensorwire-key-1:"))
    extracted = hmac.digest(bytes(32), cluster_key, hashlib.sha256)
    secret = z85.encode(hmac.digest(extracted, f"tensorwire 1 curve {role}\x01".encode(), hashlib.sha256))
    return zmq.curve_public(secret), secret


def zstd_frame(data, claimed_size=None):
    """Stored blocks only, which is valid and needs no library."""
    blocks = [data[at : at + 100_000] for at in range(0, len(data), 100_000)] or [b""]
    frame = struct.pack("<IBQ", 0xFD2FB528, 0xE0, len(data) if claimed_size is None else claimed_size)
    for number, block in enumerate(blocks, 1):
        frame += (len(block) << 3 | (number == len(blocks))).to_bytes(3, "little") + block
    return frame


class SessionEnded(Exception):
    """The worker's Failure."""


class Connection:
    def __init__(self, address, key_file=None, caller=None, **socket_options):
        self.socket = zmq.Context.instance().socket(zmq.DEALER)
        self.socket.linger = 0
        self.socket.reconnect_ivl = -1
        self.socket.rcvtimeo = self.socket.sndtimeo = 1000 * PATIENCE
        for name, value in socket_options.items():
            setattr(self.socket, name, value)
        if key_file:
            self.socket.curve_serverkey = key_pair(key_file, "listener")[0]
            self.socket.curve_publickey, self.socket.curve_secretkey = caller or key_pair(key_file, "caller")
        self.events = self.socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        self.socket.connect(f"tcp://{address}")
        self.received = 0  # numbered envelopes

    def send(self, payload=b"", **body):
        self.socket.send_multipart([tw.Envelope(**body).SerializeToString(), payload])

    def next(self):
        """The next envelope of any kind, and its payload."""
        packed, payload = self.socket.recv_multipart()
        envelope = tw.Envelope.FromString(packed)
        self.received += envelope.WhichOneof("body") in NUMBERED
        return envelope, payload

    def receive(self, kind):
        """The next message of that kind, and its payload."""
        while True:
            envelope, payload = self.next()
            if envelope.HasField(kind):
                return getattr(envelope, kind), payload
            if envelope.HasField("failure"):
                raise SessionEnded(envelope.failure.message)

    def was_disconnected(self):
        return bool(self.events.poll(1000 * PATIENCE))

    def close(self):
        self.socket.disable_monitor()
        self.events.close()
        self.socket.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class Session(Connection):
    """Uses the worker's first device."""

    def __init__(self, cluster, worker, ggml="", release="test", hello=None, **socket_options):
        super().__init__(worker.address, cluster.key_file, **socket_options)
        self.sequence = 1
        self.send(hello={"protocol": 1, "release": release, "ggml": ggml, **(hello or {})})
        self.welcome = self.receive("welcome")[0]
        readies = [self.receive("ready")[0] for _ in range(self.welcome.devices)]
        self.readies = sorted(readies, key=lambda ready: ready.device)
        self.ready = self.readies[0]
        self.ops = {op.name: index for index, op in enumerate(self.ready.ops) if op.revision}
        self.types = {type_.name: index for index, type_ in enumerate(self.ready.types)}

    def catch_up(self):
        """Returns once the worker has taken all that was sent. What it sent until then is dropped."""
        self.send(status_request={})
        self.receive("status")

    def report(self, **state):
        self.send(client_state=state)
        self.catch_up()

    def heartbeat(self):
        """One that the worker sends from now on."""
        self.catch_up()
        return self.receive("heartbeat")[0]

    def await_drain(self, after=0):
        """The number of the next drain."""
        while (number := self.receive("heartbeat")[0].drain) <= after:
            pass
        return number

    def queue(self, *commands, payload=b"", **fields):
        packed = tw.Commands(commands=commands).SerializeToString()
        self.send(payload, batch={"sequence": self.sequence, "count": len(commands), "commands": packed, **fields})
        self.sequence += len(commands)

    def finish(self):
        """Waits for all that is queued, and returns its answers and read bytes."""
        answers, data = [], b""
        while True:
            reply, payload = self.receive("reply")
            answers += reply.answers
            data += payload
            if reply.completed == self.sequence - 1:
                return answers, data

    def do(self, *commands, payload=b""):
        self.queue(*commands, payload=payload)
        return self.finish()

    def allocate(self, buffer, size):
        """The refusal, if any."""
        return self.do({"allocate": {"buffer": buffer, "size": size}})[0][0].refusal

    def memory(self):
        return self.do({"memory": {}})[0][0]

    def tensor(self, *ne, op="NONE", type_="f32", **fields):
        """Contiguous, in buffer 1 unless said otherwise."""
        ne = [*ne, 1, 1, 1][:4]
        nb = [4, 4 * ne[0], 4 * ne[0] * ne[1], 4 * ne[0] * ne[1] * ne[2]]
        return {"op": self.ops[op], "type": self.types[type_], "ne": ne, "nb": nb, "buffer": 1, **fields}

    def chain(self, ops, apart, rows=1):
        """A leaf with rows of 256 floats, and a node of each op in turn, `apart` bytes from each other.

        NARROW copies into Q6_K, which the native engines leave to ggml. Only DUP can follow it.
        """
        tensors = [self.tensor(256, rows)]
        for at, op in enumerate(ops, 1):
            how = (
                {"op": "DUP", "type_": "q6_K", "nb": [210, 210, 210 * rows, 210 * rows]}
                if op == "NARROW"
                else {"op": op}
            )
            tensors.append(self.tensor(256, rows, src=[2], offset=at * apart, **how))
        return tensors

    def region(self, size, **fields):
        return {"tensor": self.tensor(size // 4, **fields), "size": size}

    def write(self, data, **fields):
        chunk = {"whole": self.region(len(data), **fields), "size": len(data)}
        self.queue({"write": {"chunk": chunk, "payload_size": len(data)}}, payload=data)

    def read(self, size, **fields):
        return self.do({"read": {"region": self.region(size, **fields)}})[1]

    def define(self, graph, program=1):
        """`graph` is a list of tensors, or a definition's bytes."""
        frame = graph if isinstance(graph, bytes) else zstd_frame(tw.Graph(tensors=graph).SerializeToString())
        for at in range(0, len(frame), CHUNK):
            part = frame[at : at + CHUNK]
            define = {"program": program, "payload_size": len(part), "more": at + CHUNK < len(frame)}
            self.queue({"define": define}, payload=part)

    def run(self, program=1):
        self.do({"run": {"program": program}})

    def doubles(self):
        """Whether the session computes."""
        assert not self.allocate(77, 256)
        self.write(struct.pack("f", 21), buffer=77)
        self.define([self.tensor(1, buffer=77), self.tensor(1, op="ADD", src=[2, 2], buffer=77, offset=128)], 77)
        self.run(77)
        result = self.read(4, buffer=77, offset=128)
        self.do({"release": {"buffer": 77}})
        return result == struct.pack("f", 42)

"""Each of llama.cpp's programs, and other ggml programs. Only conda-forge's build has llama.cpp's examples."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

from tests.cluster import INSTALLED, LLAMA, ROOT, hosting, rpc
from tests.e2e import llama


def on_both(cluster, run):
    """The results of a remote and a local run, where `run` takes the workers to use. Both have the same kernels."""
    return run(cluster.workers(2, *hosting(cluster.llama))), run([])


@llama.both_releases
def test_llama_completion_through_context_shifts(cluster, model):
    options = ("-c", 256, "--context-shift")
    remote, local = on_both(
        cluster, lambda places: llama.generate(cluster, model("DENSE"), places, 400, *options).succeed()
    )
    assert len(remote.output) > 400 and remote.output == local.output
    assert all(counts["runs"] >= 400 for counts in remote.counts())


@llama.both_releases
def test_llama_cli(cluster, model):
    def answer(places):
        options = ("-p", "Hello", "-n", 32, "--temp", 0, "--single-turn", "--simple-io")
        process = llama.start(cluster, "llama-cli", model("DENSE"), places, *options).succeed()
        assert len(process.counts()) == len(places) and all(counts["runs"] >= 32 for counts in process.counts())
        return (
            re.search(r"> Hello\n(.{32,})\[ Prompt", process.output, re.DOTALL)[1].replace("\b", "").lstrip("\n|-\\/ ")
        )

    remote, local = on_both(cluster, answer)
    assert remote == local


@llama.both_releases
def test_llama_perplexity(cluster, model):
    text = cluster.folder / "text"
    text.write_text((ROOT / "LICENSE").read_text())

    def perplexity(places):
        process = llama.start(cluster, "llama-perplexity", model("DENSE"), places, "-f", text, "-c", 128).succeed()
        return re.search(r"PPL = (\S+)", process.output + process.log)[1]

    remote, local = on_both(cluster, perplexity)
    assert remote == local


@llama.both_releases
def test_llama_bench(cluster, model):
    options = ("-p", 64, "-n", 8, "-r", 1, "-o", "json")
    process = llama.start(cluster, "llama-bench", model("DENSE"), cluster.workers(2), *options).succeed()
    assert [("RPC" in result["backends"], result["n_gen"]) for result in json.loads(process.output)] == [
        (True, 0),
        (True, 8),
    ]
    assert all(counts["runs"] >= 9 for counts in process.counts())


def test_llama_embedding(cluster, model):
    options = ("-p", "one\ntwo words\nthree more words", "--pooling", "mean", "--embd-output-format", "array")
    remote, local = on_both(
        cluster,
        lambda places: llama.start(cluster, "llama-embedding", model("DENSE"), places, *options).succeed().output,
    )
    assert len(json.loads(remote)) == 3 and remote == local


@llama.both_releases
def test_a_saved_prompt_is_restored(cluster, model):
    def restored(places):
        saving = ("--prompt-cache", cluster.folder / f"state-{len(places)}")
        _, second = (llama.generate(cluster, model("DENSE"), places, 20, *saving).succeed() for _ in range(2))
        assert "loaded a session" in second.log
        return second.output

    remote, local = on_both(cluster, restored)
    assert remote == local


def test_every_node_seen_through_the_evaluation_callback(cluster, model):
    def sums(places):
        process = llama.start(cluster, "llama-eval-callback", model("DENSE"), places, "-p", "Hello").succeed()
        return re.findall(r"sum = (\S+)", process.output + process.log)

    remote, local = on_both(cluster, sums)
    assert len(local) > 100 and remote == local


def test_states_move_between_contexts(cluster, model):
    options = ("-n", 8, "--seed", 1)
    process = llama.start(cluster, "llama-save-load-state", model("DENSE"), cluster.workers(2), *options).succeed()
    assert "success" in process.output + process.log


@llama.both_releases
def test_llama_server_answers_parallel_requests(cluster, model):
    """One token a micro-batch makes each result independent of how requests happen to be batched."""
    prompts = [f"Request {number}: {llama.PROMPT[number:]}" for number in range(8)]

    def answers(places):
        server = llama.Server(cluster, model("DENSE"), places, "-np", 4, "-ub", 1, "-fa", "off")
        with ThreadPoolExecutor(len(prompts)) as pool:
            tokens = list(pool.map(lambda prompt: server.complete(prompt, 24), prompts))
        assert server.process.stop() == 0
        return tokens

    remote, local = on_both(cluster, answers)
    assert remote == local and len({tuple(tokens) for tokens in remote}) > 1


def test_a_program_without_an_rpc_flag(cluster, model):
    command = (LLAMA / "bin/llama-simple", "-m", model("DENSE"), "-n", 16, "Hello")
    workers = cluster.workers(2, *hosting(LLAMA))
    remote = cluster.client(*command, env={"TENSORWIRE_RPC": f" {rpc(workers).replace(',', ' , ')},"}).succeed()
    assert remote.output == cluster.start(*command).succeed().output
    assert [counts["runs"] for counts in remote.counts()] == [16, 16]


@llama.both_releases
def test_a_program_that_loads_ggml_later(cluster):
    script = f"""
import ctypes
ggml = ctypes.CDLL("{cluster.llama}/lib/libggml.so")
ggml.ggml_backend_load_all()
ggml.ggml_backend_dev_by_name.restype = ctypes.c_void_p
print(ggml.ggml_backend_dev_by_name(b"RPC0") is not None)
"""
    process = cluster.client(
        ROOT / ".deps/venv/bin/python", "-c", script, env={"TENSORWIRE_RPC": cluster.worker().address}
    )
    assert process.succeed().output == "True\n"


@llama.both_releases
def test_the_plugin_alone_serves_llama_bench(cluster, model):
    command = (
        cluster.llama / "bin/llama-bench",
        "-m",
        model("DENSE"),
        "-p",
        0,
        "-n",
        4,
        "-r",
        1,
        "--rpc",
        cluster.worker().address,
    )
    process = cluster.start(*command, env={"GGML_BACKEND_PATH": INSTALLED / "lib/libtensorwire.so"}).succeed()
    assert process.counts()[0]["runs"] >= 4

"""Whatever is cut or killed, and whenever, the tokens are those of an undisturbed run.

CI runs each test until it has struck a few times. TW_FAULTS=80 makes that 80 each, and TW_SEED picks other faults.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cluster import LLAMA, LLAMA_1, RELEASES, wait_for
from tests.e2e import llama
from tests.e2e.storm import CLIENT, Storm

FAULTS = int(os.environ.get("TW_FAULTS", 1))
SEED = os.environ.get("TW_SEED", "1")
PROMPT = " ".join(f"{number * number % 97}." for number in range(120))
TOKENS = 100
OPTIONS = ("-c", 1024, "-ub", 8, "-b", 64)


@pytest.fixture
def storm(cluster, request):
    storm = Storm(cluster, SEED + request.node.name)
    yield storm
    print(dict(storm.struck), dict(storm.kinds))
    storm.assert_nothing_is_left()


def has_raged_enough(storm):
    return storm.struck.total() >= FAULTS and {"load", "prompt", "decode"} <= set(storm.struck)


@pytest.mark.parametrize(
    ("preset", "options", "release"), [("DENSE", "-fa off", LLAMA), ("RECURRENT", "--no-mmap", LLAMA_1)], ids=RELEASES
)
def test_llama_completion(cluster, model, storm, preset, options):
    def generate():
        words = (*OPTIONS, *options.split(), "-p", PROMPT)
        return llama.generate(cluster, model(preset), storm.hosts, TOKENS, *words, env=CLIENT)

    def disturbed():
        client = generate()
        storm.strike_the_load(client, lambda: "generate: n_ctx" not in client.log)
        client.wait_for_log("generate: n_ctx")
        storm.strike(client, "prompt", lambda: len(client.output) < len(PROMPT))
        wait_for(lambda: len(client.output) > len(PROMPT) + 2 or not client.running, "the first tokens")
        for _ in range(2):
            storm.strike(client, "decode", lambda: client.running and "common_perf_print" not in client.log)
        return client.succeed().output

    expected = generate().succeed().output
    assert len(set(expected[len(PROMPT) :])) > 5
    while not has_raged_enough(storm):
        assert disturbed() == expected


@pytest.mark.parametrize(("preset", "release"), [("RECURRENT", LLAMA), ("DENSE", LLAMA_1)], ids=RELEASES)
def test_llama_server(cluster, model, storm, preset):
    """Compares probabilities too, so one wrong bit in a cache would show. The second request builds on the first."""

    def converse(server):
        with ThreadPoolExecutor(1) as pool:
            for prompt in [PROMPT, PROMPT + " And so on."]:
                tokens = []
                answer = pool.submit(server.stream, tokens, prompt, TOKENS // 2, cache_prompt=True, n_probs=3)
                yield tokens, answer
                answer.result()

    def start():
        return llama.Server(cluster, model(preset), storm.hosts, *OPTIONS, "-np", 2, env=CLIENT, waits=False)

    def disturbed():
        server = start()
        storm.strike_the_load(server.process, lambda: "model loaded" not in server.process.log)
        answers = []
        for tokens, answer in converse(server.ready()):
            if not answers:
                storm.strike(server.process, "prompt", lambda: not tokens)  # noqa: B023
            wait_for(lambda: tokens or answer.done(), "the first token")  # noqa: B023
            storm.strike(server.process, "decode", lambda: not answer.done())  # noqa: B023
            answers.append(tokens)
        assert server.process.stop() == 0
        return answers

    server = start().ready()
    expected = [tokens for tokens, _ in converse(server)]
    assert server.process.stop() == 0 and all(len(tokens) > 10 for tokens in expected)
    while not has_raged_enough(storm):
        assert disturbed() == expected

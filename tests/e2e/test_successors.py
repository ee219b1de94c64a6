"""A worker that returns with another engine carries on, unless that engine could not give right results."""

import concurrent.futures
import math
import re

import pytest

from tests.cluster import LLAMA, LLAMA_1, hosting, mock, wait_for
from tests.e2e import llama
from tests.e2e.altered import altered_ggml
from tests.e2e.storm import RESTORED, Host

PACED = ("--round-trip-ms", 10)  # A link that makes a run last long enough to be disturbed.
TOKENS = 100
ENGINES = {"native": ("--device", "native:CPU"), "0.12": hosting(LLAMA), "1.0": hosting(LLAMA_1)}
# How far the logarithm of a token's probability may be from that of an undisturbed run, on average.
ROUNDING = 0.1


@pytest.fixture(autouse=True)
def frequent_checkpoints(cluster):
    cluster.environment |= {"TENSORWIRE_CHECKPOINT": 0.05, "TENSORWIRE_LOG": "debug"}


def host_with(cluster, engine):
    return Host(cluster, *ENGINES[engine], link=PACED)


def return_with(host, *options, env=None):
    host.options, host.how = (*host.options[:4], *options), {"env": env}
    host.restart()


def wait_for_a_new_checkpoint(client):
    client.wait_for_log(f"checkpoint {client.log.count('is complete') + 2} is complete")


def forced_answer(server, into):
    """A grammar fixes the tokens, so that two answers can be compared even where rounding would tip a choice."""
    text = (llama.PROMPT * 3).replace(" ", "")[:TOKENS]
    server.stream(into, llama.PROMPT, TOKENS, grammar=f'root ::= "{text}"', n_probs=20, ignore_eos=False)


def distances(answer, expected):
    """For each token, the mean distance between the likely candidates of two answers."""
    for (tokens, ours), (expected_tokens, theirs) in zip(answer, expected, strict=True):
        assert tokens == expected_tokens
        if ours:
            a, b = ({top["id"]: top["logprob"] for top in each[0]["top_logprobs"]} for each in (ours, theirs))
            shared = a.keys() & b.keys()
            yield sum(abs(a[token] - b[token]) for token in shared) / len(shared) if len(shared) > 10 else math.inf


@pytest.mark.parametrize(
    ("release", "first", "second", "weights", "options"),
    [
        (LLAMA, "native", "0.12", "Q4_0", ""),
        (LLAMA, "0.12", "native", "Q8_0", "-fa on -ctk q8_0 -ctv q8_0"),
        (LLAMA, "1.0", "native", "F16", "-fa off"),
        (LLAMA_1, "native", "1.0", "Q8_0", "-fa on -ctk q8_0 -ctv q8_0"),
        (LLAMA_1, "1.0", "native", "Q4_0", "--no-mmap"),
        (LLAMA_1, "native", "0.12", "F16", ""),
        (LLAMA_1, "1.0", "0.12", "Q4_0", ""),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_another_engine_finishes_an_answer_within_rounding(cluster, model, first, second, weights, options):
    host = host_with(cluster, first)
    server = llama.Server(cluster, model("DENSE", weight_type=weights), [host], "-np", 1, *options.split())
    expected, answer = [], []
    forced_answer(server, expected)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        answering = pool.submit(forced_answer, server, answer)
        wait_for(lambda: len(answer) > TOKENS // 4 or answering.done(), "a part of the answer")
        return_with(host, *ENGINES[second])
        answering.result()
    assert 0 < max(distances(answer, expected)) < ROUNDING
    assert server.process.stop() == 0 and server.process.log.count("tokens may differ") == 1


@pytest.mark.parametrize("preset", ["MOE", "RECURRENT"])
@llama.both_releases
def test_a_program_outlives_a_change_of_engine_and_the_way_back(cluster, model, preset):
    own = "0.12" if cluster.llama == LLAMA else "1.0"
    host = host_with(cluster, own)
    client = llama.generate(cluster, model(preset), [host, cluster.worker()], 300)
    llama.wait_until_generating(client)
    for restored, engine in enumerate(["native", own], 1):
        wait_for_a_new_checkpoint(client)
        return_with(host, *ENGINES[engine])
        client.wait_for_log(rf"({RESTORED}[\s\S]*){{{restored}}}")
    assert client.succeed().log.count("tokens may differ") == 1


def test_a_survivor_is_renumbered_again_when_it_is_rewound(cluster, model):
    hosts = [host_with(cluster, "native"), Host(cluster)]
    client = llama.generate(cluster, model("DENSE"), hosts, 300, llama=LLAMA_1)
    llama.wait_until_generating(client)
    return_with(hosts[0], *ENGINES["0.12"])
    client.wait_for_log(RESTORED)
    hosts[1].restart()
    assert len(re.findall(RESTORED, client.succeed().log)) == 2
    assert hosts[0].worker.log.count("its executor is process") == 1


def test_an_engine_that_lacks_an_op_in_use_is_refused_by_its_name(cluster, model):
    host = host_with(cluster, "1.0")
    client = llama.generate(cluster, model("DENSE"), [host], 300, llama=LLAMA_1, env={"TENSORWIRE_TIMEOUT": 3})
    llama.wait_until_generating(client)
    return_with(host, *hosting(altered_ggml(cluster, "worker", ("RMS_NORM", "RMS_NORX"))))
    llama.assert_fails_naming(client, host.address, "its engine lacks RMS_NORM")


def test_an_engine_that_pads_rows_is_refused(cluster, model):
    host = host_with(cluster, "native")
    client = llama.generate(cluster, model("DENSE", weight_type="Q4_0"), [host], 300, env={"TENSORWIRE_TIMEOUT": 3})
    llama.wait_until_generating(client)
    return_with(host, env=mock())
    llama.assert_fails_naming(client, host.address, "it may pad them")


def test_another_device_of_a_backend_that_pads_rows_takes_over(cluster, model):
    path = model("DENSE", weight_type="Q4_0")
    host = Host(cluster, "--device", "Mock0", link=PACED, env=mock(devices=2))
    client = llama.generate(cluster, path, [host], TOKENS)
    llama.wait_until_generating(client)
    return_with(host, "--device", "Mock1", env=mock(devices=2))
    expected = llama.generate(cluster, path, [host], TOKENS).succeed().output
    assert client.succeed().output == expected and re.search(RESTORED, client.log)

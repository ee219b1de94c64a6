"""One build serves clients of either release of llama.cpp from workers that host either one, or none."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.cluster import LLAMA, LLAMA_1, RELEASES, hosting
from tests.e2e import llama

HOSTED = {**{f"hosting {name}": prefix for name, prefix in RELEASES.items()}, "hosting nothing": None}
PRESETS = ["DENSE", "MOE", "RECURRENT"]
SLOTS = 4  # llama-server's default
# Other kernels, and other neighbours in a batch, move the log of a probability by less than this.
PROBABILITY_ROUNDING = 0.03

pytestmark = llama.both_releases
each_host = pytest.mark.parametrize("hosted", HOSTED.values(), ids=HOSTED)


def start_workers(cluster, hosted):
    return cluster.workers(2, *(hosting(hosted) if hosted else ()))


def assert_only_workers_computed(run, count):
    """The client looks up the embeddings, and nothing else comes back to it."""
    assert run.devices == {f"RPC{number}" for number in range(count)}
    assert llama.warnings(run.process) == []
    assert not re.search(r"CPU +(KV|RS) buffer size", run.process.log)


@each_host
@pytest.mark.parametrize("preset", PRESETS)
def test_logits_are_a_local_runs(cluster, model, preset, hosted):
    """Bit for bit where the kernels are the same, and within rounding elsewhere."""
    workers = start_workers(cluster, hosted)
    compare = llama.assert_same if hosted == cluster.llama else llama.assert_close
    for options in [(), ("-ub", 1)]:
        assert_only_workers_computed(compare(cluster, model(preset), workers, *options), 2)


@pytest.mark.parametrize("preset", PRESETS)
def test_one_model_on_all_three_kinds_of_worker(cluster, model, preset):
    workers = [cluster.worker(*hosting(LLAMA)), cluster.worker(), cluster.worker(*hosting(LLAMA_1))]
    run = llama.assert_close(cluster, model(preset), workers, "-ub", 16)
    assert_only_workers_computed(run, 3)
    assert [counts["relayed"] for counts in run.process.counts()] == [0, 0, 0]


def ask(server, prompt, tokens):
    """Each token of the answer, with the logs of the likeliest tokens' probabilities at its place."""
    body = {"prompt": prompt, "n_predict": tokens, **llama.GREEDY, "n_probs": 16}
    steps = server.call("/completion", body)["completion_probabilities"]
    return [(step["id"], {other["id"]: other["logprob"] for other in step["top_logprobs"]}) for step in steps]


@each_host
def test_llama_server_with_default_flags_answers_parallel_requests(cluster, model, hosted):
    """There are more requests than slots. How they are batched is up to chance, and may tip a near tie. So a local
    server is given each answer so far, and must agree about what could come next."""
    path, length = model("DENSE"), 12
    remote, local = (llama.Server(cluster, path, places) for places in (start_workers(cluster, hosted), []))
    texts = [f"Request {number}: {llama.PROMPT[number:]}" for number in range(SLOTS + 2)]
    prompts = [local.call("/tokenize", {"content": text, "add_special": True})["tokens"] for text in texts]
    with ThreadPoolExecutor(len(prompts)) as pool:
        answers = list(pool.map(lambda prompt: ask(remote, prompt, length), prompts))

    for prompt, answer in zip(prompts, answers, strict=True):
        assert len(answer) == length
        expected = []
        for place, (token, likeliest) in enumerate(answer):
            expected = expected or ask(local, prompt + [earlier for earlier, _ in answer[:place]], length - place)
            local_token, local_likeliest = expected.pop(0)
            top = list(likeliest)[:4]
            np.testing.assert_allclose(
                [likeliest[each] for each in top], [local_likeliest[each] for each in top], atol=PROBABILITY_ROUNDING
            )
            if token != local_token:
                expected = []
    assert remote.process.stop() == 0
    # 1.0's server picks the rows of the cache inside flash attention, which 0.12's kernels cannot do.
    declined = 2 if (cluster.llama, hosted) == (LLAMA_1, LLAMA) else 0
    assert ["lacks FLASH_ATTN_EXT with kv_rows" in line for line in llama.warnings(remote.process)] == [True] * declined
    assert [counts["runs"] >= 2 * length for counts in remote.process.counts()] == [True, True]

"""Runs ggml/recent_ops.c, a client on ggml 1.0, against one worker."""

from tests.cluster import BUILD, LLAMA_1

# What ggml 0.12 has no kernel for, and no way to restate.
BEYOND_OLD_GGML = {
    *("kv_rows", "f32_inputs", "exact_yarn", "strided_scale", "bf16_rows", "swiglu_clamp"),
    *("plain_hc_pre", "gated_hc_pre", "no_comb", "half_tri"),
}


def assert_declines(cluster, worker, expected):
    """All else must be computed rightly, and the client must have warned. SLEEP never crosses."""
    client = cluster.client(
        BUILD / "bin/tw-recent-ops", env={"TENSORWIRE_RPC": worker.address}, llama=LLAMA_1
    ).succeed()
    outcomes = dict(line.split(": ") for line in client.output.splitlines())
    assert len(outcomes) == 17
    declined = {*expected, "sleep_op"}
    assert outcomes == {name: "declined" if name in declined else "computed" for name in outcomes}
    # Both forms of DSV4_HC_PRE share a warning.
    assert client.log.count(") lacks ") == len(set(expected) - {"plain_hc_pre"})

"""Runs ggml/recent_ops.c, a client on ggml 1.0, against one worker."""

from tests.cluster import BUILD, LLAMA_1

# What ggml 0.12 has no kernel for, and no way to restate.
BEYOND_OLD_GGML = {
    *("kv_rows", "f32_inputs", "exact_yarn", "strided_scale", "bf16_rows", "swiglu_clamp"),
    *("plain_hc_pre", "gated_hc_pre", "no_comb", "half_tri", "exact_yarn_back", "snapshots"),
}


def try_all(cluster, worker, env=None):
    """Returns the outcome of each node by its name, and the client's log."""
    env = {"TENSORWIRE_RPC": worker.address, **(env or {})}
    client = cluster.client(BUILD / "bin/tw-recent-ops", env=env, llama=LLAMA_1).succeed()
    return dict(line.split(": ") for line in client.output.splitlines()), client.log


def assert_declines(cluster, worker, expected):
    """All else must be computed rightly, and the client must have warned. SLEEP and an empty kernel never cross."""
    outcomes, log = try_all(cluster, worker)
    assert len(outcomes) == 21
    declined = {*expected, "sleep_op", "empty_kernel"}
    assert outcomes == {name: "declined" if name in declined else "computed" for name in outcomes}
    # Both forms of DSV4_HC_PRE share a warning. A type of weights is reported only when a scheduler has placed them.
    warned = {*expected, "empty_kernel"} - {"plain_hc_pre", "q8_inputs_of_iq3"}
    assert log.count(") lacks ") == len(warned), log

"""The vector kernels of other CPUs: NEON under qemu, and AVX-512 with its intrinsics emulated."""

import platform
import re

import pytest

from tests.cluster import BUILD, ROOT

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the cross compiler and the emulation are x86's")
PARTS = [
    "core/**/*.c",
    "backends/coverage.c",
    "backends/conformance/*.c",
    "backends/cpu/*.c",
    "backends/cpu/kernels/*.c",
]
STRICT = ["-Wall", "-Wextra", "-Wconversion", "-Werror", "-ffp-contract=off", "-fno-strict-aliasing", "-O1"]


def build(cluster, compiler, vector_file, vector_options, *options):
    common = [compiler, "-std=gnu11", "-D_GNU_SOURCE", f"-I{ROOT}", *STRICT]
    source = ROOT / "backends/cpu/vector" / vector_file
    cluster.start(*common, *vector_options, "-c", source, "-o", "vector.o").succeed(400)
    sources = [path for part in PARTS for path in ROOT.glob(part) if path.name != "untuned.c"]
    main = ROOT / "tests/backends/instruction_set.c"
    cluster.start(*common, *options, *sources, main, "vector.o", "-static", "-lm", "-o", "check").succeed(400)
    return cluster.folder / "check"


def assert_conforms(process, kernels):
    output = process.succeed(400).output
    assert re.fullmatch(rf"([56]\d\d) of \1 with kernels in {kernels} against kernels in plain C\n", output)


def test_neon(cluster):
    program = build(cluster, "aarch64-linux-gnu-gcc", "neon.c", ["-march=armv8.2-a+dotprod", "-DUNROLLED="])
    assert_conforms(cluster.start("qemu-aarch64", "-cpu", "neoverse-n1", program), "NEON with dot products")
    older = cluster.start("qemu-aarch64", "-cpu", "cortex-a72", program, env={"TENSORWIRE_CPU": "neon"})
    assert older.wait() == 1 and "this CPU can run only plain" in older.output


def test_avx512(cluster):
    emulated = ["-mavx2", "-mfma", "-Wno-psabi", "-isystem", ROOT / "tests/emulation/avx512"]
    program = build(cluster, "gcc", "avx512.c", emulated, "-D__builtin_cpu_supports(feature)=1", "-Dtw_avx2=tw_avx512")
    assert_conforms(cluster.start(program), "AVX-512 with VNNI")


def test_the_engine_loads_on_a_cpu_without_avx(cluster):
    program = BUILD / "lib/tensorwire/tw-weights-test"
    old_cpu = cluster.start("qemu-x86_64", "-cpu", "Nehalem", program, env={"LLAMA_PREFIX": "/dev"})
    assert "passed" in old_cpu.succeed().output

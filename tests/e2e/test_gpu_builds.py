"""What nvcc and hipcc have made, as far as it can be examined with no GPU."""

import re
import tarfile
from pathlib import Path

import pytest

from tests.cluster import BUILD, INSTALLED, ROOT, RPC_WORKER

MODULES = INSTALLED / "lib/tensorwire"
HOT = "MATVEC|MATMUL|ATTENTION|QUANTIZE|ROWS|ROPE|ELEMENTWISE"
NO_VULKAN = {"VK_DRIVER_FILES": "/dev/null"}

without_gpu = pytest.mark.skipif(
    Path("/dev/nvidiactl").exists() or Path("/dev/kfd").exists(), reason="this machine has a GPU driver"
)


def test_no_hot_cuda_kernel_spills():
    log = "".join(path.read_text() for path in (BUILD / "backends/gpu").glob("cuda-*.log"))
    report = (
        r"Compiling entry function '(\S+)' for '(sm_\d+)'\n.*\n\s*(\d+) bytes stack frame, (\d+) bytes spill stores"
    )
    hot = [found for found in re.findall(report, log) if re.search(HOT, found[0])]
    assert {target for _, target, _, _ in hot} == {"sm_75", "sm_80", "sm_90", "sm_100", "sm_120"} and len(hot) > 250
    assert [found for found in hot if found[2:] != ("0", "0")] == []


def test_no_hot_hip_kernel_spills():
    """A code object describes its kernels in MessagePack, with sorted keys. A count of 0 is the byte 0."""
    code = (MODULES / "engine-native-hip.so").read_bytes()
    report = rb"\.private_segment_fixed_size(.).*?\.symbol..?(_Z\w+)\.kd.*?\.vgpr_spill_count(.).*?\.wavefront_size(.)"
    hot = [found for found in re.findall(report, code, re.DOTALL) if re.search(HOT.encode(), found[1])]
    assert {lanes[0] for *_, lanes in hot} == {32, 64} and len(hot) > 150
    assert [name for stack, name, spills, _ in hot if stack[0] or spills[0]] == []
    assert set(re.findall(rb"amdgcn-amd-amdhsa--(gfx\w+)", code)) == {b"gfx906", b"gfx90a", b"gfx1030"}


def test_the_cuda_engine_needs_only_the_driver(cluster):
    libraries = cluster.start("ldd", MODULES / "engine-native-cuda.so").succeed().output
    assert "libc.so" in libraries and not re.search(r"libcu|libstdc", libraries)


@without_gpu
def test_without_a_driver_the_worker_starts_and_says_why(cluster):
    listing = cluster.start(RPC_WORKER, "--list-devices").succeed().output
    assert "the native CUDA engine is unavailable: CUDA could not start: no driver is installed" in listing
    assert "the native HIP engine is unavailable: HIP could not start: no driver has found a GPU" in listing
    assert "emulated" not in listing and "offering native:CPU" in cluster.worker().log


@without_gpu
def test_the_bundle_is_small_and_runs_from_anywhere(cluster):
    archive = cluster.folder / "bundle.tar.gz"
    cluster.start(ROOT / "tests/bench/gpu-bundle", archive, env={"TW_BUILD": BUILD}).succeed()
    with tarfile.open(archive) as packed:
        assert sum(member.size for member in packed) < 60e6
    cluster.start("tar", "-xf", archive, "-C", cluster.folder).succeed()
    bundle = cluster.folder / "tensorwire-gpu-bundle"
    needed = re.findall(r"(\S+) =>", cluster.start("ldd", bundle / "tw-gpu-bench").succeed().output)
    assert set(needed) <= {"libc.so.6", "libm.so.6"} and (bundle / "spare/libvulkan.so.1").exists()

    process = cluster.start(bundle / "run", env=NO_VULKAN)
    assert process.wait() == 1
    assert re.findall(r"(\w+) could not start", process.output) == ["CUDA", "HIP", "Vulkan"]

"""An installation of rpc-worker whose three native GPU modules are tools/fake_gpu.c."""

import shutil

from tests.cluster import BUILD

# The addresses of the mock backend's first two devices.
FIRST, SECOND = "0000:0a:00.0", "0000:0b:00.0"


def fake(module, devices=f"discrete@{FIRST}", **settings):
    """A worker's environment, as in fake("cuda", fault="crash")."""
    return {f"FAKE_{module}_{name}".upper(): value for name, value in {"devices": devices, **settings}.items()}


class Installation:
    def __init__(self, cluster):
        self.cluster = cluster
        self.root = cluster.folder / "installed"
        self.modules = self.root / "lib/tensorwire"
        self.modules.mkdir(parents=True)
        (self.root / "bin").mkdir()
        # Copies, because programs and modules look at their real paths.
        for name in ["bin/rpc-worker", "lib/tensorwire/rpc-executor"]:
            shutil.copy(BUILD / name, self.root / name)
        for name in ["engine-ggml.so", "engine-native-cpu.so"]:
            (self.modules / name).symlink_to(BUILD / "lib/tensorwire" / name)
        for module in ["cuda", "hip", "vulkan"]:
            shutil.copy(BUILD / "tests/libfake-gpu.so", self.modules / f"engine-native-{module}.so")

    def start(self, *options, env=None):
        return self.cluster.start_worker("-H", "127.0.0.1", "-p", 0, "-t", 1, *options, env=env, build=self.root)

    def worker(self, *options, env=None):
        return self.start(*options, env=env).listening()

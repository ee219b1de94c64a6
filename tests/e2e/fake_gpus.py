"""An installation of rpc-worker whose native GPU modules are tools/fake_gpu.c, or another stand-in."""

import shutil

from tests.cluster import BUILD, INSTALLED

# The addresses of the mock backend's first two devices.
FIRST, SECOND = "0000:0a:00.0", "0000:0b:00.0"


def fake(module, devices=f"discrete@{FIRST}", **settings):
    """A worker's environment, as in fake("cuda", fault="crash")."""
    return {f"FAKE_{module}_{name}".upper(): value for name, value in {"devices": devices, **settings}.items()}


class Installation:
    def __init__(
        self,
        cluster,
        module_file="tests/libfake-gpu.so",
        modules=("cuda", "hip", "vulkan"),
        product=INSTALLED,
        name="installed",
    ):
        self.cluster = cluster
        self.root = cluster.folder / name
        self.modules = self.root / "lib/tensorwire"
        self.modules.mkdir(parents=True)
        (self.root / "bin").mkdir()
        # Copies, because programs and modules look at their real paths.
        for program in ["bin/rpc-worker", "lib/tensorwire/rpc-executor"]:
            shutil.copy(product / program, self.root / program)
        for engine in ["engine-ggml.so", "engine-native-cpu.so", "engine-reference.so"]:
            (self.modules / engine).symlink_to(product / "lib/tensorwire" / engine)
        for module in modules:
            shutil.copy(BUILD / module_file, self.modules / f"engine-native-{module}.so")

    def start(self, *options, env=None):
        return self.cluster.start_worker("-H", "127.0.0.1", "-p", 0, "-t", 1, *options, env=env, build=self.root)

    def worker(self, *options, env=None):
        return self.start(*options, env=env).listening()

"""warp_examples.py DEVICE SIZE: compiles some of Warp's examples for sm_90, which needs no GPU."""

import hashlib
import importlib
import json
import sys
import time
from pathlib import Path

try:
    import warp as wp
except ImportError:
    print("Warp is not installed")
    sys.exit(77)

# These are the examples, each with the threads of a block with which it launches its kernels.
EXAMPLES = {
    "tile.example_tile_fft": 8,
    "core.example_wave": 256,
    "tile.example_tile_matmul": 64,
    "core.example_sph": 256,
}


def main(device, size):
    modules = []
    for name, threads in list(EXAMPLES.items())[: 2 if size == "tiny" else None]:
        modules.append(importlib.import_module(f"warp.examples.{name}"))
        wp.set_module_options({"block_dim": threads}, modules[-1])
    wp.init()
    start = time.perf_counter()
    for module in modules:
        wp.compile_aot_module(module, arch=90, use_ptx=False)
    seconds = time.perf_counter() - start
    cubins = sorted(path.read_bytes() for path in Path(wp.config.kernel_cache_dir).rglob("*.cubin"))
    assert len(cubins) == len(modules)
    print(json.dumps({"seconds": seconds, "values": list(hashlib.sha256(b"".join(cubins)).digest())}))


if __name__ == "__main__":
    main(*sys.argv[1:])

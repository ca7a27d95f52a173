"""cutile_matmul.py DEVICE SIZE: compiles products of matrices with cuTile for sm_100, which needs no GPU."""

import hashlib
import io
import json
import sys
import time

try:
    import cuda.tile as ct
    from cuda.tile import compilation
except ImportError:
    print("cuTile is not installed")
    sys.exit(77)

FACTOR = 3.0


def activation(tile):
    return ct.sin(tile) * FACTOR


@ct.kernel(opt_level=3)
def matmul(a, b, c, size: ct.Constant[int]):
    total = ct.full((size, size), 0, dtype=ct.float32)
    for step in range(ct.num_tiles(a, axis=1, shape=(size, 32))):
        left = ct.load(a, index=(ct.bid(0), step), shape=(size, 32))
        right = ct.load(b, index=(step, ct.bid(1)), shape=(32, size))
        total = ct.mma(left, right, total)
    ct.store(c, index=(ct.bid(0), ct.bid(1)), tile=activation(total).astype(c.dtype))


def main(device, size):
    matrix = compilation.ArrayConstraint(
        ct.float16,
        2,
        index_dtype=ct.int32,
        stride_lower_bound_incl=0,
        alias_groups=(),
        may_alias_internally=False,
    )
    cubins = io.BytesIO()
    start = time.perf_counter()
    for width in (16,) if size == "tiny" else (16, 32, 64, 128):
        convention = compilation.CallingConvention.cutile_python_v1()
        signature = compilation.KernelSignature([matrix, matrix, matrix, width], convention)
        compilation.export_kernel(matmul, [signature], cubins, gpu_code="sm_100", output_format="cubin")
    seconds = time.perf_counter() - start
    print(json.dumps({"seconds": seconds, "values": list(hashlib.sha256(cubins.getvalue()).digest())}))


if __name__ == "__main__":
    main(*sys.argv[1:])

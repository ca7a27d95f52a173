"""flash_attention.py DEVICE SIZE: compiles kernels of FlashAttention 4 for sm_90a, which needs no GPU."""

import hashlib
import json
import os
import site
import sys
import time

os.environ.update(CUTE_DSL_ARCH="sm_90a", FLASH_ATTENTION_ARCH="sm_90", FLASH_ATTENTION_NUM_SMS="132")
# CuTe DSL is found through a .pth file, which Python does not read in a folder of PYTHONPATH.
for folder in filter(None, os.environ.get("PYTHONPATH", "").split(":")):
    site.addsitedir(folder)

try:
    import cutlass.cute as cute
    import torch
    from flash_attn.cute import flash_attn_func
    from torch._subclasses.fake_tensor import FakeTensorMode
except ImportError as error:
    print(f"{error.name} is not installed")
    sys.exit(77)


def main(device, size):
    compile_function, compiled = cute.compile, []

    def compile_and_keep(*arguments, **keywords):
        compiled.append(compile_function(*arguments, **keywords))
        return compiled[-1]

    cute.compile = compile_and_keep
    shapes = [(64, False), (64, True), (128, False), (128, True), (256, True)][
        : 1 if size == "tiny" else None
    ]
    with FakeTensorMode():
        inputs = [torch.empty(1, 256, 4, width, dtype=torch.bfloat16, device="cuda") for width, _ in shapes]
        start = time.perf_counter()
        for x, (_, is_causal) in zip(inputs, shapes):
            flash_attn_func(x, x, x, causal=is_causal)
        seconds = time.perf_counter() - start
    assert len(compiled) == len(shapes)
    code = "".join(each.ir_module.operation.get_asm() for each in compiled)
    print(json.dumps({"seconds": seconds, "values": list(hashlib.sha256(code.encode()).digest())}))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Compiles a kernel through kcache, and launches it with cuda.core."""

import kcache
from cuda.core import Device, Kernel, LaunchConfig, ObjectCode, launch

SOURCE = r"""
template <int Answer>
__global__ void greet() { printf("the answer is %d\n", Answer); }
"""


def load_greet() -> Kernel:
    # With no `arch`, the source is compiled for the current GPU.
    program = kcache.compile(SOURCE, name="greet.cu", name_expressions=["greet<42>"])
    return ObjectCode.from_cubin(program.cubin).get_kernel(program.lowered_names["greet<42>"])


if __name__ == "__main__":
    device = Device()
    device.set_current()
    stream = device.create_stream()
    launch(stream, LaunchConfig(grid=1, block=1), load_greet())
    stream.sync()

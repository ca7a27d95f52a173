"""triton_edits.py FOLDER SEED: edits a Triton program at random, and compiles it after each edit.

Each compile has an empty TRITON_CACHE_DIR. It prints a line with the edit and a digest of the kernel.
"""

import hashlib
import importlib
import linecache
import os
import random
import sys
import tempfile
from pathlib import Path

import triton
from triton_kernels import compile_kernel

IS_OLD = not hasattr(triton, "constexpr_function")

FILES = {
    "settings.py": """
import collections, dataclasses, enum
import triton.language as tl
SCALE = {constant_of_a_module}
KIND = {dtype}
TABLE = {{"step": [{item_of_a_table}]}}
HIDDEN = {module_as_a_value}
class Limits:
    TOP = {attribute_of_a_class}
class Mode(enum.Enum):
    FAST = {value_of_an_enum}
@dataclasses.dataclass(frozen=True)
class Shape:
    rows: int
SHAPE = Shape({field_of_a_dataclass})
PAIR = collections.namedtuple("Pair", "left right")(1, {field_of_a_tuple})
""",
    "helpers.py": """
import os
import triton
import triton.language as tl
import settings
BIAS = {default_argument}
OFFSET = tl.constexpr({global_of_an_argument})
LEVEL = {global_of_a_constexpr_function}
@triton.jit
def biased(v, bias: tl.constexpr = BIAS):
    return v * {body_of_a_helper} + bias
@triton.jit
def passed(v):
    return v * OFFSET
def step():
    return settings.TABLE["step"][0] + {body_of_a_plain_function}
@tl.core.extern
def stepped({builder}=None):
    return tl.constexpr(step() + {body_of_an_extern})
@tl.core.extern
def from_outside({builder}=None):
    return tl.constexpr(int(os.environ["OUTSIDE"]))
def level():
    return LEVEL
level = triton.constexpr_function(level) if hasattr(triton, "constexpr_function") else None
""",
    "program.py": """
import triton
import triton.language as tl
from triton.language.extra import libdevice
import helpers, settings
exp = {alias}
SHIFT = tl.constexpr({global_constexpr})
EARLY = tl.constexpr({global_that_becomes_local})
PLAIN = {plain_global}
CLOSED = tl.constexpr({closure} if {is_old} else 1)
def make(CLOSED):
    @triton.jit
    def kernel(x, y, n, BLOCK: tl.constexpr):
        v = exp(tl.load(x)) * settings.SCALE + SHIFT
        EARLY = EARLY + 1
        v = helpers.biased(v.to(settings.KIND).to(tl.float32)) * EARLY + PLAIN
        v = BLOCK(v) + helpers.stepped()
        v = (v * settings.Limits.TOP + settings.Mode.FAST.value) * settings.SHAPE.rows + settings.PAIR.right
        v = v * CLOSED + {level}
        {extra}
        tl.store(y, v)
    return kernel
kernel = make(tl.constexpr(1 if {is_old} else {closure}))
""",
}
CHOICES = {
    "alias": ["tl.exp", "libdevice.fast_expf", "tl.exp2"],
    "dtype": ["tl.float16", "tl.bfloat16"],
    "TRITON_F32_DEFAULT": ["tf32", "ieee"],
}
NUMBERS = """
    attribute_of_a_class body_of_a_helper body_of_a_plain_function body_of_an_extern closure
    constant_of_a_module default_argument field_of_a_dataclass field_of_a_tuple global_constexpr
    global_of_a_constexpr_function global_of_an_argument global_that_becomes_local item_of_a_table
    module_as_a_value OUTSIDE plain_global value_of_an_enum
"""
CHOICES.update({name: ["2", "3", "5"] for name in NUMBERS.split()})
# The kernel has such a line only while its part is edited. The first two would make any edit be noticed,
# as they cannot be described, and the last is slow to compile.
EXTRA_LINES = {
    "module_as_a_value": "v += getattr(settings, 'HIDDEN')",
    "OUTSIDE": "v += helpers.from_outside()",
    "TRITON_F32_DEFAULT": "m = tl.load(x + tl.zeros((16, 16), tl.int32)); v += tl.sum(tl.dot(m, m))",
}


def compile_program(folder, parts, extra):
    # Triton 3.2 has no constexpr functions, and takes a global in place of a variable of the closure.
    level, builder = ("0", "_builder") if IS_OLD else ("helpers.level()", "_semantic")
    for name, text in FILES.items():
        (folder / name).write_text(
            text.format(**parts, extra=extra, is_old=IS_OLD, level=level, builder=builder)
        )
        # ptxas writes the file's time into the line information.
        os.utime(folder / name, (1, 1))
        sys.modules.pop(name.removesuffix(".py"), None)
    os.environ.update({name: value for name, value in parts.items() if name.isupper()})
    os.environ["TRITON_CACHE_DIR"] = tempfile.mkdtemp(dir=folder)
    linecache.clearcache()
    importlib.invalidate_caches()
    program = importlib.import_module("program")
    kernel = compile_kernel(program.kernel, program.helpers.passed, "fp32")
    return hashlib.sha256(kernel.asm["ttir"].encode() + kernel.asm["cubin"]).hexdigest()


def main(folder, seed):
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True
    os.environ["TRITON_ALLOW_NON_CONSTEXPR_GLOBALS"] = "1"
    chance = random.Random(seed)
    parts = {name: chance.choice(values) for name, values in CHOICES.items()}
    names = [name for name in CHOICES if not (IS_OLD and name == "global_of_a_constexpr_function")]
    print("start", compile_program(folder, parts, ""))
    for name in chance.sample(names, len(names)):
        extra = EXTRA_LINES.get(name, "")
        if extra:
            print("line_for_" + name, compile_program(folder, parts, extra))
        parts[name] = chance.choice([value for value in CHOICES[name] if value != parts[name]])
        print(name, compile_program(folder, parts, extra))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))

"""python_hits.py FILE COUNT: prints the mean time of that many hits from Python, in seconds."""

import sys
import time
from pathlib import Path

import kcache

text, count = Path(sys.argv[1]).read_text(), int(sys.argv[2])
kcache.compile(text, name="saxpy.cu", arch="sm_90")
start = time.perf_counter()
for _ in range(count):
    assert kcache.compile(text, name="saxpy.cu", arch="sm_90").served == "hit"
print((time.perf_counter() - start) / count)

"""For each line "FIRST COUNT BYTES" of its input, gets those results and prints how many it had to build.

With a fourth word, which is a path, a build creates that file and then waits until it is removed.
"""

import os
import random
import sys
import time

import kcache

for line in sys.stdin:
    first, count, size, *gate = line.split()
    built = []
    for number in range(int(first), int(first) + int(count)):
        files = {"private.bin": b"private code" + random.Random(number).randbytes(int(size))}

        def build(files=files, built=built, gate=gate):
            built.append(files)
            if gate:
                open(gate[0], "w").close()
            while gate and os.path.exists(gate[0]):
                time.sleep(0.01)
            return files

        if kcache.get_or_build("test", f"private key {number} {size}", build) != files:
            sys.exit(f"the result {number} is wrong")
    print(len(built), flush=True)

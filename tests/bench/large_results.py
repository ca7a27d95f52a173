"""Prints the median seconds of kcache.get(), kcache.put() or reading a file, for a result of some size."""

import os
import statistics
import sys
import tempfile
import time
import uuid

import kcache

call, size = sys.argv[1], int(sys.argv[2])
# Half of it compresses, like a pickle of code.
data = b"".join(os.urandom(100) * 2 for _ in range(size // 200))
key = uuid.uuid4().hex
is_large = size > 10_000_000

with tempfile.NamedTemporaryFile(buffering=0) as file:
    file.write(data)

    def read():
        with open(file.name, "rb") as opened:
            return opened.read()

    work, expected = {
        "read": (read, data),
        "get": (lambda: kcache.get("bench", key), {"graph": data}),
        "put": (lambda: kcache.put("bench", uuid.uuid4().hex, {"graph": data}), True),
    }[call]
    assert call == "read" or kcache.put("bench", key, {"graph": data})
    times = []
    for _ in range(3 if is_large else 200):
        # A job compiles between two calls, while the store writes its files.
        time.sleep(0.3 if is_large and call != "read" else 0)
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
        assert result == expected
        del result
print(statistics.median(times))

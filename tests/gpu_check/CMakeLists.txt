add_outsider(describe-gpu SOURCES describe_gpu.c LIBRARIES cuda_headers)
add_outsider(timed-compile SOURCES timed_compile.c LIBRARIES cuda_headers)

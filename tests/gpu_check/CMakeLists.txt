add_outsider(describe-gpu SOURCES describe_gpu.c LIBRARIES cuda_headers)
add_outsider(load-ptx SOURCES load_ptx.cpp LIBRARIES cuda_headers gpu_driver)
# The program must use whichever driver the machine has.
set_target_properties(load-ptx PROPERTIES SKIP_BUILD_RPATH ON)
add_outsider(timed-compile SOURCES timed_compile.c LIBRARIES cuda_headers)
if(NOT KCACHE_SANITIZE)
  add_executable(kcached-without-s3 no_buckets.cpp $<TARGET_OBJECTS:kcached>)
  target_link_libraries(kcached-without-s3 PRIVATE kcache_daemon_service Found::systemd spdlog::spdlog)
endif()

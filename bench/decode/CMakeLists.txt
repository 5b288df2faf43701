# Only `make bench NAME=decode` builds it.
add_executable(bench_bandwidth EXCLUDE_FROM_ALL bandwidth.c)
target_compile_options(bench_bandwidth PRIVATE -march=native)
target_link_libraries(bench_bandwidth PRIVATE hexcast_runtime)

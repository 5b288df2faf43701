# Only `make bench NAME=decode` builds it.
add_executable(bench_decode EXCLUDE_FROM_ALL layers.c main.c model.c)
target_compile_options(bench_decode PRIVATE -march=native)
target_link_libraries(bench_decode PRIVATE hexcast_runtime)

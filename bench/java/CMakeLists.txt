# Only `make bench NAME=java` builds it.
add_executable(bench_call_cost EXCLUDE_FROM_ALL call_cost.c)
target_link_libraries(bench_call_cost PRIVATE hexcast_runtime)

# The runtime as a library that Python can load, with a measure of this machine's peak. Only `make bench` builds it.
add_library(hexcast_bench MODULE EXCLUDE_FROM_ALL peak.c)
set_target_properties(hexcast_bench PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_compile_options(hexcast_bench PRIVATE -march=native)
target_link_options(hexcast_bench PRIVATE LINKER:--undefined=hx_program_load_file LINKER:--undefined=hx_session_run)
target_link_libraries(hexcast_bench PRIVATE hexcast_runtime)

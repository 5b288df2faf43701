# Tensor files and data sets, with no need of anything but libc.
add_library(hexcast_tensorio STATIC)
hx_add_folders(hexcast_tensorio .)
target_link_libraries(hexcast_tensorio PUBLIC hexcast_runtime)

# Images and .npz need third-party libraries, so they go with the compiler.
if(HEXCAST_COMPILER)
  hx_add_folders(hexcast_compiler decoders)
  target_link_libraries(hexcast_compiler PUBLIC hexcast_tensorio PRIVATE hx::jpeg hx::png hx::webp)
endif()

hx_add_folders(hexcast_runtime .)

# Qualcomm's libraries live in this program on a host. It is found beside the program that needs it.
add_executable(hexcast-qnn-worker)
hx_add_folders(hexcast-qnn-worker worker)
target_link_libraries(hexcast-qnn-worker PRIVATE hexcast_runtime)

if(HEXCAST_COMPILER)
  hx_add_folders(hexcast_compiler prepare lower legalize)
  # Their loops over every weight and activation are marked for vectorizing.
  set_source_files_properties(lower/tensors.c legalize/ranges.c TARGET_DIRECTORY hexcast_compiler
                              PROPERTIES COMPILE_OPTIONS "-fopenmp-simd")
  add_dependencies(hexcast_compiler hexcast-qnn-worker)
endif()

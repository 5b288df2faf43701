# Each test_*.c here is one cmocka program.
add_library(test_support STATIC)
target_include_directories(test_support PUBLIC .)
target_compile_definitions(test_support PUBLIC TEST_CASES="${PROJECT_SOURCE_DIR}/tests/cases")
if(HEXCAST_COMPILER)
  hx_add_folders(test_support support)
  target_link_libraries(test_support PUBLIC hexcast_compiler hx::cmocka)
  target_sources(test_support INTERFACE find_qnn.c)
  file(GLOB test_sources CONFIGURE_DEPENDS test_*.c)
else()
  # A build for a device tests what differs there: the CPU back end.
  target_sources(test_support PRIVATE support/support.c support/cpu_check.c support/quantized.c)
  target_link_libraries(test_support PUBLIC hexcast_data hx::cmocka)
  file(GLOB test_sources CONFIGURE_DEPENDS test_cpu_*.c)
endif()

add_custom_target(c_tests)
foreach(source IN LISTS test_sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support)
  add_dependencies(c_tests ${name})
  add_test(NAME ${name} COMMAND ${name})
endforeach()

if(HEXCAST_COMPILER)
  target_link_libraries(test_recording PRIVATE hx::sndfile) # to write its recordings
  target_compile_definitions(test_exhaustion PRIVATE QNN_WRAPPER="${PROJECT_BINARY_DIR}/qnn_wrapper")
endif()

add_subdirectory(qnn_wrapper)

# QEMU plays a core of each generation, and faults on an instruction that the core lacks.
if(CMAKE_CROSSCOMPILING_EMULATOR MATCHES "^qemu-aarch64")
  foreach(pair "cortex-a53;neon" "cortex-a76;dotprod" "max;i8mm")
    list(POP_FRONT pair core kernels)
    add_test(NAME kernels_on_${core} COMMAND test_cpu_choice)
    set_tests_properties(kernels_on_${core} PROPERTIES ENVIRONMENT "QEMU_CPU=${core};TEST_BEST_KERNELS=${kernels}")
  endforeach()
endif()
if(HEXCAST_MODEL_AVX512 OR CMAKE_CROSSCOMPILING_EMULATOR MATCHES "^qemu-aarch64")
  set_tests_properties(test_cpu_narrow PROPERTIES ENVIRONMENT "TEST_NEEDS_BFLOAT16=1")
endif()

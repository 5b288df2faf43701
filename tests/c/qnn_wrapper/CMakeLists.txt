# build/qnn_wrapper/ holds stand-ins for libQnnHtp.so and libQnnSystem.so, which forward to the real ones.
add_library(qnn_wrapper MODULE faults.c run_faults.c device.c package.c forward.c)
add_library(qnn_system_wrapper MODULE forward.c)
set_target_properties(qnn_wrapper PROPERTIES OUTPUT_NAME QnnHtp)
set_target_properties(qnn_system_wrapper PROPERTIES OUTPUT_NAME QnnSystem)
foreach(target qnn_wrapper qnn_system_wrapper)
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/qnn_wrapper)
  target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS})
  add_dependencies(test_support ${target})
endforeach()
# Once loaded, the wrapper also answers to the name of the FastRPC library.
target_link_options(qnn_wrapper PRIVATE LINKER:-soname,libcdsprpc.so)

# Stands in for Qualcomm's library, under its name. Only `make bench NAME=npu` and `make test-executorch` build it.
add_library(qnn_recorder SHARED EXCLUDE_FROM_ALL recorder.c)
set_target_properties(qnn_recorder PROPERTIES OUTPUT_NAME QnnHtp LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/recorder)
target_include_directories(qnn_recorder PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_options(qnn_recorder PRIVATE LINKER:-z,nodelete)
target_link_libraries(qnn_recorder PRIVATE ${CMAKE_DL_LIBS})

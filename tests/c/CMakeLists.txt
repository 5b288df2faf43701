# Each test_*.c here is one cmocka program.
add_library(test_support STATIC)
hx_add_folders(test_support support)
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC hexcast_compiler hx::cmocka)
target_compile_definitions(test_support PUBLIC TEST_CASES="${PROJECT_SOURCE_DIR}/tests/cases")

file(GLOB test_sources CONFIGURE_DEPENDS test_*.c)
foreach(source IN LISTS test_sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support)
  add_test(NAME ${name} COMMAND ${name})
endforeach()

# Third-party libraries, as the targets hx::json-c, hx::zlib and hx::cmocka. The runtime uses none of them.
find_package(Threads REQUIRED)

function(hx_find_library name header library)
  find_path(${name}_INCLUDE_DIR ${header} REQUIRED)
  find_library(${name}_LIBRARY ${library} REQUIRED)
  add_library(hx::${name} UNKNOWN IMPORTED GLOBAL)
  set_target_properties(hx::${name} PROPERTIES
    IMPORTED_LOCATION ${${name}_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${${name}_INCLUDE_DIR})
endfunction()

if(HEXCAST_COMPILER)
  hx_find_library(json-c json-c/json.h json-c)
  hx_find_library(zlib zlib.h z)
endif()
if(HEXCAST_TESTS AND NOT CMAKE_CROSSCOMPILING)
  hx_find_library(cmocka cmocka.h cmocka)
endif()

# The shared libraries, made of the static ones. An app links only one: each includes those before it.
function(hx_add_shared_library target name export_name)
  # CMake wants a source for every library.
  file(CONFIGURE OUTPUT ${target}.c CONTENT "typedef int hx_no_code;\n")
  add_library(${target} SHARED ${PROJECT_BINARY_DIR}/${target}.c)
  add_library(hexcast::${export_name} ALIAS ${target})
  set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} EXPORT_NAME ${export_name} LINK_DEPENDS ${exports})
  # Android packs only plain .so names. The interface only ever grows, so the soname never changes.
  if(NOT ANDROID)
    set_target_properties(${target} PROPERTIES SOVERSION 1)
  endif()
  target_include_directories(${target} INTERFACE ${hx_public_headers})
  list(TRANSFORM ARGN REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE archives)
  target_link_libraries(${target} PRIVATE -Wl,--whole-archive ${archives} -Wl,--no-whole-archive ${ARGN})
  target_link_options(${target} PRIVATE LINKER:--version-script=${exports} LINKER:--no-undefined)
endfunction()

hx_add_shared_library(hexcast_shared hexcast runtime hexcast_runtime)
if(HEXCAST_COMPILER)
  hx_add_shared_library(hexcast_text_shared hexcast-text text hexcast_text hexcast_runtime)
  hx_add_shared_library(hexcast_compiler_shared hexcast-compiler compiler
    hexcast_compiler hexcast_text hexcast_data hexcast_runtime)
endif()

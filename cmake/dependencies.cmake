# Third-party libraries, as the targets hx::json-c, hx::zlib, hx::stb-image and hx::cmocka. The runtime uses none.
# Each is the system's if it has one, and else a pinned release, fetched and linked statically. This file comes before
# flags.cmake, so that hexcast's warnings do not apply to them.
include(FetchContent)
find_package(Threads REQUIRED)
option(HEXCAST_SYSTEM_LIBRARIES "Use the system's json-c, zlib, stb and cmocka where it has them" ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# Sets `source` to the folder of a commit's files.
function(hx_fetch name repository commit)
  message(STATUS "Fetching ${name} from ${repository}")
  FetchContent_Declare(${name} GIT_REPOSITORY ${repository} GIT_TAG ${commit} SOURCE_SUBDIR not-configured)
  FetchContent_MakeAvailable(${name})
  set(source ${${name}_SOURCE_DIR} PARENT_SCOPE)
endfunction()

function(hx_define_library name library)
  add_library(hx::${name} INTERFACE IMPORTED GLOBAL)
  target_link_libraries(hx::${name} INTERFACE ${library})
  target_include_directories(hx::${name} INTERFACE ${ARGN})
endfunction()

# Defines the target if the system has the library.
function(hx_find_library name header library)
  find_path(${name}_INCLUDE_DIR ${header})
  find_library(${name}_LIBRARY ${library})
  if(HEXCAST_SYSTEM_LIBRARIES AND ${name}_INCLUDE_DIR AND ${name}_LIBRARY)
    hx_define_library(${name} ${${name}_LIBRARY} ${${name}_INCLUDE_DIR})
  endif()
endfunction()

function(hx_build_json_c)
  hx_fetch(json-c https://github.com/json-c/json-c 41a55cfcedb54d9c1874f2f0eb07b504091d7e37) # 0.18
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
  foreach(name BUILD_SHARED_LIBS BUILD_TESTING BUILD_APPS)
    set(${name} OFF)
  endforeach()
  set(DISABLE_WERROR ON)
  set(DISABLE_EXTRA_LIBS ON)
  # Its headers are included as json-c/..., which is the name that its build folder gets here.
  set(headers ${PROJECT_BINARY_DIR}/_deps/include)
  add_subdirectory(${source} ${headers}/json-c EXCLUDE_FROM_ALL)
  hx_define_library(json-c json-c ${headers} ${source})
endfunction()

function(hx_build_zlib)
  hx_fetch(zlib https://github.com/madler/zlib 51b7f2abdade71cd9bb0e7a373ef2610ec6f9daf) # 1.3.1
  file(GLOB sources ${source}/*.c)
  add_library(zlib STATIC ${sources})
  target_compile_definitions(zlib PRIVATE HAVE_UNISTD_H)
  hx_define_library(zlib zlib ${source})
endfunction()

function(hx_build_cmocka)
  hx_fetch(cmocka https://github.com/clibs/cmocka f5e2cd77c88d9f792562888d2b70c5a396bfbf7a) # 1.1.5
  add_library(cmocka STATIC ${source}/src/cmocka.c)
  target_include_directories(cmocka PRIVATE ${source}/include)
  target_compile_definitions(cmocka PRIVATE HAVE_INTTYPES_H HAVE_MALLOC_H HAVE_SIGNAL_H HAVE_STRINGS_H)
  hx_define_library(cmocka cmocka ${source}/include)
endfunction()

# A header that holds its own implementation, compiled here with only the decoders that hexcast offers.
function(hx_build_stb_image)
  find_path(stb_INCLUDE_DIR stb_image.h PATH_SUFFIXES stb)
  set(source ${stb_INCLUDE_DIR})
  if(NOT HEXCAST_SYSTEM_LIBRARIES OR NOT source)
    hx_fetch(stb https://github.com/nothings/stb 31c1ad37456438565541f4919958214b6e762fb4) # stb_image 2.30
  endif()
  set(implementation ${PROJECT_BINARY_DIR}/_deps/stb_image.c)
  configure_file(${source}/stb_image.h ${implementation} COPYONLY)
  add_library(stb_image STATIC ${implementation})
  target_compile_definitions(stb_image PRIVATE
    STB_IMAGE_IMPLEMENTATION STBI_ONLY_JPEG STBI_ONLY_PNG STBI_ONLY_BMP STBI_NO_STDIO STBI_NO_LINEAR)
  hx_define_library(stb-image stb_image ${source})
endfunction()

if(HEXCAST_COMPILER)
  if(SKBUILD) # a wheel cannot count on a shared json-c, as it can on zlib
    hx_find_library(json-c json-c/json.h libjson-c.a)
  else()
    hx_find_library(json-c json-c/json.h json-c)
  endif()
  if(NOT TARGET hx::json-c)
    hx_build_json_c()
  endif()
  hx_find_library(zlib zlib.h z)
  if(NOT TARGET hx::zlib)
    hx_build_zlib()
  endif()
  hx_build_stb_image()
endif()

if(HEXCAST_TESTS)
  hx_find_library(cmocka cmocka.h cmocka)
  if(NOT TARGET hx::cmocka)
    hx_build_cmocka()
  endif()
endif()

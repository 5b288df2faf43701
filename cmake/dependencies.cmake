# Third-party libraries, as targets such as hx::zlib. The runtime uses none. Each is the system's if it has one, and
# else a pinned release, fetched and linked statically. This file comes before flags.cmake, so that hexcast's warnings
# do not apply to them.
include(ExternalProject)
include(FetchContent)
find_package(Threads REQUIRED)
option(HEXCAST_SYSTEM_LIBRARIES "Use the system's copy of each third-party library that it has" ON)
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

function(hx_build_nanopb)
  hx_fetch(nanopb https://github.com/nanopb/nanopb cad3c18ef15a663e30e3e43e3a752b66378adec1) # 0.4.9.1
  add_library(nanopb STATIC ${source}/pb_common.c ${source}/pb_decode.c)
  hx_define_library(nanopb nanopb ${source})
endfunction()

function(hx_build_cmocka)
  hx_fetch(cmocka https://github.com/clibs/cmocka f5e2cd77c88d9f792562888d2b70c5a396bfbf7a) # 1.1.5
  add_library(cmocka STATIC ${source}/src/cmocka.c)
  target_include_directories(cmocka PRIVATE ${source}/include)
  target_compile_definitions(cmocka PRIVATE HAVE_INTTYPES_H HAVE_MALLOC_H HAVE_SIGNAL_H HAVE_STRINGS_H)
  hx_define_library(cmocka cmocka ${source}/include)
endfunction()

# libjpeg-turbo refuses to be part of another project, so it is built as one of its own.
function(hx_build_jpeg)
  hx_fetch(jpeg https://github.com/libjpeg-turbo/libjpeg-turbo 9217719d3a58633923b096af4c1d50d304768a64) # 3.1.4.1
  set(built ${PROJECT_BINARY_DIR}/_deps/jpeg-built)
  file(MAKE_DIRECTORY ${built})
  ExternalProject_Add(libjpeg-turbo SOURCE_DIR ${source} BINARY_DIR ${built} EXCLUDE_FROM_ALL ON
    CMAKE_ARGS -DCMAKE_C_COMPILER=${CMAKE_C_COMPILER} -DCMAKE_TOOLCHAIN_FILE=${CMAKE_TOOLCHAIN_FILE}
               -DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM} -DCMAKE_BUILD_TYPE=Release
               -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DENABLE_SHARED=OFF -DWITH_TURBOJPEG=OFF
    BUILD_COMMAND ${CMAKE_COMMAND} --build . --target jpeg-static
    BUILD_BYPRODUCTS ${built}/libjpeg.a INSTALL_COMMAND "")
  hx_define_library(jpeg ${built}/libjpeg.a ${built} ${source}/src)
  add_dependencies(hx::jpeg libjpeg-turbo)
endfunction()

# libpng is compiled from its source files, since its own build cannot be given a zlib that is not installed.
function(hx_build_png)
  hx_fetch(png https://github.com/pnggroup/libpng 3061454d980de7d53608f594194cfac722721d2a) # 1.6.58
  set(configured ${PROJECT_BINARY_DIR}/_deps/png-include)
  configure_file(${source}/scripts/pnglibconf.h.prebuilt ${configured}/pnglibconf.h COPYONLY)
  file(GLOB sources ${source}/png*.c)
  list(FILTER sources EXCLUDE REGEX "pngtest\\.c$")
  add_library(png STATIC ${sources})
  target_include_directories(png PRIVATE ${configured})
  target_compile_definitions(png PRIVATE PNG_ARM_NEON_OPT=0)
  target_link_libraries(png PRIVATE hx::zlib m)
  hx_define_library(png png ${source} ${configured})
endfunction()

function(hx_build_webp)
  hx_fetch(webp https://github.com/webmproject/libwebp 4fa21912338357f89e4fd51cf2368325b59e9bd9) # 1.6.0
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
  set(BUILD_SHARED_LIBS OFF)
  foreach(part ANIM_UTILS CWEBP DWEBP EXTRAS GIF2WEBP IMG2WEBP LIBWEBPMUX VWEBP WEBPINFO WEBPMUX)
    set(WEBP_BUILD_${part} OFF)
  endforeach()
  add_subdirectory(${source} ${PROJECT_BINARY_DIR}/_deps/webp-built EXCLUDE_FROM_ALL)
  hx_define_library(webp webpdecoder ${source}/src)
endfunction()

# Builds a CMake project of its own, with these options, and installs it in the build folder.
function(hx_build_installed name library)
  set(prefix ${PROJECT_BINARY_DIR}/_deps/${name}-installed)
  file(MAKE_DIRECTORY ${prefix}/include)
  ExternalProject_Add(${name}-project SOURCE_DIR ${source} EXCLUDE_FROM_ALL ON
    CMAKE_ARGS -DCMAKE_C_COMPILER=${CMAKE_C_COMPILER} -DCMAKE_TOOLCHAIN_FILE=${CMAKE_TOOLCHAIN_FILE}
               -DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM} -DCMAKE_BUILD_TYPE=Release -DCMAKE_POLICY_VERSION_MINIMUM=3.5
               -DCMAKE_INSTALL_PREFIX=${prefix} -DCMAKE_INSTALL_LIBDIR=lib -DCMAKE_POSITION_INDEPENDENT_CODE=ON
               -DANDROID_ABI=${ANDROID_ABI} -DANDROID_PLATFORM=${ANDROID_PLATFORM} # or the NDK builds for 32-bit Arm
               -DBUILD_SHARED_LIBS=OFF -DBUILD_TESTING=OFF ${ARGN}
    BUILD_BYPRODUCTS ${prefix}/lib/lib${library}.a)
  hx_define_library(${name} "${prefix}/lib/lib${library}.a;m" ${prefix}/include)
  add_dependencies(hx::${name} ${name}-project)
endfunction()

function(hx_build_pcre2)
  hx_fetch(pcre2 https://github.com/PCRE2Project/pcre2 f454e231fe5006dd7ff8f4693fd2b8eb94333429) # 10.47
  hx_build_installed(pcre2 pcre2-8 -DPCRE2_SUPPORT_JIT=ON -DPCRE2_BUILD_PCRE2GREP=OFF -DPCRE2_BUILD_TESTS=OFF)
endfunction()

function(hx_build_utf8proc)
  hx_fetch(utf8proc https://github.com/JuliaStrings/utf8proc e5e799221b45bbb90f5fdc5c69b6b8dfbf017e78) # 2.11.3
  hx_build_installed(utf8proc utf8proc)
endfunction()

# Without its codecs, which are five more libraries, this reads WAV and AIFF but not FLAC, Ogg or MP3.
function(hx_build_sndfile)
  hx_fetch(sndfile https://github.com/libsndfile/libsndfile 72f6af15e8f85157bd622ed45b979025828b7001) # 1.2.2
  hx_build_installed(sndfile sndfile -DENABLE_EXTERNAL_LIBS=OFF -DENABLE_MPEG=OFF -DBUILD_PROGRAMS=OFF
    -DBUILD_EXAMPLES=OFF -DCMAKE_C_STANDARD=11)
endfunction()

function(hx_build_samplerate)
  hx_fetch(samplerate https://github.com/libsndfile/libsamplerate c96f5e3de9c4488f4e6c97f59f5245f22fda22f7) # 0.2.2
  hx_build_installed(samplerate samplerate -DLIBSAMPLERATE_EXAMPLES=OFF)
endfunction()

function(hx_find_or_build name header library)
  find_path(${name}_INCLUDE_DIR ${header})
  find_library(${name}_LIBRARY ${library})
  if(HEXCAST_SYSTEM_LIBRARIES AND ${name}_INCLUDE_DIR AND ${name}_LIBRARY)
    hx_define_library(${name} ${${name}_LIBRARY} ${${name}_INCLUDE_DIR})
  else()
    string(MAKE_C_IDENTIFIER hx_build_${name} build)
    cmake_language(CALL ${build})
  endif()
endfunction()

if(HEXCAST_COMPILER)
  if(SKBUILD) # a wheel cannot count on a shared json-c, as it can on zlib
    hx_find_or_build(json-c json-c/json.h libjson-c.a)
  else()
    hx_find_or_build(json-c json-c/json.h json-c)
  endif()
  hx_find_or_build(zlib zlib.h z)
  hx_find_or_build(jpeg jpeglib.h jpeg)
  hx_find_or_build(png png.h png)
  hx_find_or_build(webp webp/decode.h webp)
  hx_find_or_build(nanopb pb_decode.h protobuf-nanopb)
  hx_find_or_build(sndfile sndfile.h sndfile)
  hx_find_or_build(samplerate samplerate.h samplerate)
endif()

if(HEXCAST_COMPILER OR HEXCAST_JAVA)
  hx_find_or_build(pcre2 pcre2.h pcre2-8)
  hx_find_or_build(utf8proc utf8proc.h utf8proc)
endif()

if(HEXCAST_TESTS)
  hx_find_or_build(cmocka cmocka.h cmocka)
endif()

cmake_minimum_required(VERSION 3.21)
project(hexcast VERSION 0.1.0 LANGUAGES C)

option(HEXCAST_COMPILER "Build the compiler and the hexcast command, not just the runtime" ON)
option(HEXCAST_JAVA "Build the Java binding, which needs a JDK" OFF)
option(HEXCAST_TESTS "Build the C tests" OFF)
option(HEXCAST_MODEL_AVX512 "For tests: run the AVX-512 and VNNI kernels on a software model" OFF)
option(HEXCAST_WERROR "Treat warnings as errors" OFF)
set(HEXCAST_SANITIZE "" CACHE STRING "Sanitizers, as -fsanitize takes them")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
include(cmake/dependencies.cmake)
include(cmake/flags.cmake)

# Adds every .c file directly in the given folders, which are relative to the calling CMakeLists.txt.
function(hx_add_folders target)
  foreach(folder IN LISTS ARGN)
    file(GLOB sources CONFIGURE_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/${folder}/*.c")
    target_sources(${target} PRIVATE ${sources})
  endforeach()
endfunction()

# What an app links. It needs only libc, libm, pthreads and libdl.
add_library(hexcast_runtime STATIC)
add_library(hexcast::runtime_static ALIAS hexcast_runtime)
set_target_properties(hexcast_runtime PROPERTIES OUTPUT_NAME hexcast EXPORT_NAME runtime_static)
hx_add_folders(hexcast_runtime src/base src/ir src/reference src/hxp src/qnn src/runtime src/train)
set(hx_public_headers $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_include_directories(hexcast_runtime PUBLIC ${hx_public_headers})
target_link_libraries(hexcast_runtime PUBLIC m Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(src/base/error.c PROPERTIES COMPILE_DEFINITIONS HX_VERSION="${PROJECT_VERSION}")
# These have loops that are marked for vectorizing, which needs no OpenMP library.
file(GLOB vectorized_sources src/reference/*.c src/train/*.c)
set_source_files_properties(${vectorized_sources} PROPERTIES COMPILE_OPTIONS "-fopenmp-simd")

# An app's download matters on Arm. So code that runs only at load, or beside a far longer call to the NPU, is made small.
# So is most of the interpreter, which runs only the few ops that have no step.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  file(GLOB cold_sources src/ir/*.c src/hxp/*.c src/qnn/*.c src/base/*.c src/runtime/*.c src/cpu/*.c
    src/reference/*.c src/train/create.c)
  list(FILTER cold_sources EXCLUDE REGEX "/(constant|contraction|guard|hash|number|pool|run|sliding|span|sqnr|strides|type)[.]c$")
  set_property(SOURCE ${cold_sources} APPEND PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)
  # These save padding, copies of code and unwinding data. The kernels are not in this target, and keep their flags.
  target_compile_options(hexcast_runtime PRIVATE
    "$<$<C_COMPILER_ID:GNU>:-falign-functions=4;-fno-shrink-wrap;-fno-partial-inlining;-fno-inline-functions;-freorder-blocks-algorithm=simple;-fno-thread-jumps>")
endif()

# Tensor files, data sets, options, the .hxp writer and the token loop, which most apps do not need. They need only libc.
add_library(hexcast_data STATIC)
hx_add_folders(hexcast_data src/formats src/data src/options src/hxp/writer src/generate)
set_source_files_properties(src/generate/sampler.c PROPERTIES COMPILE_OPTIONS "-fopenmp-simd;-fno-trapping-math")
target_link_libraries(hexcast_data PUBLIC hexcast_runtime)

if(HEXCAST_COMPILER OR HEXCAST_JAVA)
  # Tokenizers, chat templates and generating, for an app that takes text.
  add_library(hexcast_text STATIC)
  hx_add_folders(hexcast_text src/text src/generate/text)
  target_link_libraries(hexcast_text PUBLIC hexcast_data PRIVATE hx::pcre2 hx::utf8proc)
endif()

if(HEXCAST_COMPILER)
  add_library(hexcast_compiler STATIC)
  file(GLOB quantize_sources CONFIGURE_DEPENDS src/quantize/*.c src/quantize/qat/*.c)
  set_source_files_properties(${quantize_sources} PROPERTIES COMPILE_OPTIONS "-fopenmp-simd;-fno-trapping-math")
  set_source_files_properties(src/npu/lower/tensors.c src/npu/legalize/ranges.c PROPERTIES COMPILE_OPTIONS "-fopenmp-simd")
  file(GLOB compiler_subfolders LIST_DIRECTORIES true RELATIVE ${PROJECT_SOURCE_DIR} src/import/* src/npu/*)
  hx_add_folders(hexcast_compiler ${compiler_subfolders} src/import/onnx/ops
    src/formats/decoders src/import src/passes src/autodiff src/verify src/quantize src/quantize/qat src/guard src/executorch
    src/compiler src/compiler/report src/commands)
  target_link_libraries(hexcast_compiler PUBLIC hexcast_text hx::json-c hx::zlib
    PRIVATE hx::nanopb hx::jpeg hx::png hx::webp hx::sndfile hx::samplerate)
endif()

foreach(folder src/cpu src/compare src/tools bench/decode bench/npu)
  add_subdirectory(${folder})
endforeach()

if(HEXCAST_JAVA)
  add_subdirectory(java)
  add_subdirectory(bench/java)
endif()

# Under a sanitizer, a shared library would have its symbols undefined.
if(NOT HEXCAST_SANITIZE)
  include(cmake/shared.cmake)
  # A Python wheel has a layout of its own, and a project that holds this one installs what it likes.
  if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD)
    include(cmake/install.cmake)
  endif()
endif()

if(HEXCAST_TESTS)
  enable_testing()
  add_subdirectory(tests/c)
  if(HEXCAST_COMPILER)
    add_subdirectory(tests/fuzz)
  endif()
endif()

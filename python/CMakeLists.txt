# What a wheel holds beside python/hexcast. scikit-build-core builds this folder: see pyproject.toml.
cmake_minimum_required(VERSION 3.21)
project(hexcast_wheel LANGUAGES C)
add_subdirectory(.. hexcast EXCLUDE_FROM_ALL)

# The commands are installed as they are, so they start without Python.
install(TARGETS hexcast hexcast-run hexcast-qnn-worker DESTINATION ${SKBUILD_SCRIPTS_DIR})

# A wheel has no symbolic links, so the library goes by one name. It too looks for the worker beside itself.
set_property(TARGET hexcast_compiler_shared PROPERTY SOVERSION)
install(TARGETS hexcast_compiler_shared hexcast-qnn-worker DESTINATION hexcast)

# The runner for Arm Linux boards, so that --device needs no toolchain. Zig builds it, since pip can install Zig. On an
# Arm machine, the runner above serves.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  find_package(Python REQUIRED COMPONENTS Interpreter)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import ziglang; print(ziglang.__path__[0])"
    OUTPUT_VARIABLE zig_folder OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(built ${PROJECT_BINARY_DIR}/aarch64)
  # The user's flags are for this machine's compiler.
  set(with_zig ${CMAKE_COMMAND} -E env --unset=CFLAGS --unset=LDFLAGS --unset=CMAKE_TOOLCHAIN_FILE ZIG=${zig_folder}/zig
    ZIG_GLOBAL_CACHE_DIR=${built}/zig ZIG_LOCAL_CACHE_DIR=${built}/zig ${CMAKE_COMMAND})
  add_custom_target(board_runner VERBATIM
    COMMAND ${with_zig} -S ${PROJECT_SOURCE_DIR}/.. -B ${built} -G ${CMAKE_GENERATOR} -DHEXCAST_COMPILER=OFF
            -DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM} -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64
            -DCMAKE_C_COMPILER=${PROJECT_SOURCE_DIR}/zig-cc -DCMAKE_AR=${CMAKE_AR} -DCMAKE_RANLIB=${CMAKE_RANLIB}
            -DCMAKE_LINK_DEPENDS_USE_LINKER=OFF -DCMAKE_EXE_LINKER_FLAGS=-s
    COMMAND ${with_zig} --build ${built} --target hexcast-run)
  add_dependencies(hexcast board_runner)
  install(PROGRAMS ${built}/hexcast-run DESTINATION ${SKBUILD_DATA_DIR}/libexec/hexcast/aarch64)
endif()

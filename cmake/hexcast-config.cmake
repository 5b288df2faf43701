# Defines hexcast::runtime, hexcast::runtime_static and, where the compiler was built, hexcast::text and
# hexcast::compiler.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/hexcast-targets.cmake)

# What a wheel holds beside python/hexcast. scikit-build-core builds this folder: see pyproject.toml.
cmake_minimum_required(VERSION 3.21)
project(hexcast_wheel LANGUAGES C)
add_subdirectory(.. hexcast EXCLUDE_FROM_ALL)

# The commands are installed as they are, so they start without Python.
install(TARGETS hexcast hexcast-run hexcast-qnn-worker DESTINATION ${SKBUILD_SCRIPTS_DIR})

# A wheel has no symbolic links, so the library goes by one name. It too looks for the worker beside itself.
set_property(TARGET hexcast_compiler_shared PROPERTY SOVERSION)
install(TARGETS hexcast_compiler_shared hexcast-qnn-worker DESTINATION hexcast)

# Qualcomm's libraries live in this program on a host. It is found beside the program that needs it.
add_executable(hexcast-qnn-worker)
hx_add_folders(hexcast-qnn-worker qnn_worker)
target_link_libraries(hexcast-qnn-worker PRIVATE hexcast_runtime)

# What hexcast and hexcast-run have in common.
add_library(hexcast_cli STATIC)
hx_add_folders(hexcast_cli cli cli/train)
target_link_libraries(hexcast_cli PUBLIC hexcast_data)

add_executable(hexcast-run cli/runner/main.c)
target_link_libraries(hexcast-run PRIVATE hexcast_cli)

if(HEXCAST_COMPILER)
  add_dependencies(hexcast_compiler hexcast-qnn-worker)
  add_executable(hexcast)
  hx_add_folders(hexcast cli/host ../device)
  target_link_libraries(hexcast PRIVATE hexcast_cli hexcast_compiler)
endif()

# The frame, and the commands that both programs have.
add_library(hexcast_cli STATIC)
hx_add_folders(hexcast_cli . train)
target_link_libraries(hexcast_cli PUBLIC hexcast_tensorio)

add_executable(hexcast-run runner/main.c)
target_link_libraries(hexcast-run PRIVATE hexcast_cli)

if(HEXCAST_COMPILER)
  add_executable(hexcast)
  hx_add_folders(hexcast host)
  target_link_libraries(hexcast PRIVATE hexcast_cli hexcast_device)
endif()

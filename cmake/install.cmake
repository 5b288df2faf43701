# What `cmake --install` puts in place: the runtime with its headers, and the programs.
include(GNUInstallDirs)
install(TARGETS hexcast_runtime hexcast-run)
install(FILES include/hexcast/base.h include/hexcast/plugin.h include/hexcast/runtime.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/hexcast)
if(HEXCAST_COMPILER)
  install(TARGETS hexcast)
endif()
# On a device, QNN lives in the process that uses it.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" OR HEXCAST_COMPILER)
  install(TARGETS hexcast-qnn-worker)
endif()

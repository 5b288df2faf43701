if(HEXCAST_COMPILER)
  hx_add_folders(hexcast_compiler .)

  # The report page is kept as a page, and becomes an array of bytes in the build folder.
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page.html)
  file(READ page.html page_bytes HEX)
  string(REGEX REPLACE "(..)" "0x\\1," page_bytes "${page_bytes}")
  file(CONFIGURE OUTPUT page.c CONTENT "const unsigned char hx_compare_page[] = {${page_bytes} 0};\n")
  target_sources(hexcast_compiler PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/page.c)
endif()

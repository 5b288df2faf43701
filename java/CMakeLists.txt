# The Java binding: hexcast.jar, libhexcast-jni.so, and the target `aar`, which packs them for Android.
find_package(Java 11 REQUIRED COMPONENTS Development)
include(UseJava)

add_library(hexcast_jni_objects OBJECT)
hx_add_folders(hexcast_jni_objects jni)
target_link_libraries(hexcast_jni_objects PUBLIC hexcast_text)
if(NOT ANDROID) # the NDK has a jni.h of its own. The JDK's suits every processor
  file(REAL_PATH ${Java_JAVAC_EXECUTABLE} javac)
  cmake_path(SET headers NORMALIZE ${javac}/../../include)
  target_include_directories(hexcast_jni_objects SYSTEM PRIVATE ${headers} ${headers}/linux)
endif()
if(HEXCAST_SANITIZE)
  return()
endif()

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/jni/exports.map)
add_library(hexcast_jni SHARED)
set_target_properties(hexcast_jni PROPERTIES
  OUTPUT_NAME hexcast-jni LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} LINK_DEPENDS ${exports})
target_link_libraries(hexcast_jni PRIVATE hexcast_jni_objects)
target_link_options(hexcast_jni PRIVATE
  LINKER:--version-script=${exports} LINKER:--no-undefined LINKER:-z,max-page-size=16384)

# Android 9 has Java 8's library, in the packages that the binding uses.
set(CMAKE_JAVA_COMPILE_FLAGS --release 8 -encoding UTF-8 -g -parameters -Xlint:all,-options -Xdoclint:all,-missing)
if(HEXCAST_WERROR)
  list(APPEND CMAKE_JAVA_COMPILE_FLAGS -Werror)
endif()
file(GLOB sources CONFIGURE_DEPENDS src/hexcast/*.java)
add_jar(hexcast_jar ${sources} OUTPUT_NAME hexcast OUTPUT_DIR ${PROJECT_BINARY_DIR})

if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(staged ${CMAKE_CURRENT_BINARY_DIR}/aar)
  add_custom_target(aar
    COMMAND ${CMAKE_COMMAND} -E rm -rf ${staged}
    COMMAND ${CMAKE_COMMAND} -E copy_directory ${CMAKE_CURRENT_SOURCE_DIR}/android ${staged}
    COMMAND ${CMAKE_COMMAND} -E touch ${staged}/R.txt
    COMMAND ${CMAKE_COMMAND} -E copy ${PROJECT_BINARY_DIR}/hexcast.jar ${staged}/classes.jar
    COMMAND ${CMAKE_COMMAND} -E make_directory ${staged}/jni/arm64-v8a
    COMMAND ${CMAKE_STRIP} --strip-unneeded -o ${staged}/jni/arm64-v8a/libhexcast-jni.so $<TARGET_FILE:hexcast_jni>
    COMMAND ${Java_JAR_EXECUTABLE} --create --no-manifest --file ${PROJECT_BINARY_DIR}/hexcast.aar -C ${staged} .
    VERBATIM)
  add_dependencies(aar hexcast_jar hexcast_jni)
endif()

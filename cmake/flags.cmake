# How all of hexcast's own C is compiled.
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_C_FLAGS_RELEASE "-O2 -DNDEBUG")

include_directories(${PROJECT_SOURCE_DIR}/src)
add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla -Wformat=2
                    -Wno-format-nonliteral -Wno-missing-field-initializers
                    -fno-math-errno -ffunction-sections -fdata-sections)
# Clang fuses multiplies with adds by default, which GCC does not in ISO C. Android's results would differ from a host's.
add_compile_options($<$<C_COMPILER_ID:Clang>:-ffp-contract=off>)
add_link_options(LINKER:--gc-sections)

if(HEXCAST_WERROR)
  add_compile_options(-Werror)
endif()
if(HEXCAST_SANITIZE)
  add_compile_options(-fsanitize=${HEXCAST_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${HEXCAST_SANITIZE})
endif()

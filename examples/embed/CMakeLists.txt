cmake_minimum_required(VERSION 3.21)
project(top_class C)

find_package(hexcast 0.1 REQUIRED)
add_executable(top_class top_class.c)
target_link_libraries(top_class PRIVATE hexcast::runtime)

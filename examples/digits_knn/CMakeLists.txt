# A kernel library needs no Python headers, so one binary serves every Python.
cmake_minimum_required(VERSION 3.24)
project(digits_knn LANGUAGES CXX)

find_package(fastdispatch CONFIG REQUIRED)

add_library(digits_distances MODULE distances.cpp)
target_link_libraries(digits_distances PRIVATE fastdispatch::fastdispatch)
set_target_properties(digits_distances PROPERTIES PREFIX "" SUFFIX .so)
install(TARGETS digits_distances DESTINATION .)

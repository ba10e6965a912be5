cmake_minimum_required(VERSION 3.24)
project(sample LANGUAGES CXX)

find_package(fastdispatch CONFIG REQUIRED)
add_library(sample MODULE kernels.cpp)
target_compile_options(sample PRIVATE -Wall -Wextra -Werror)
fastdispatch_add_ops(sample YAML ops.yaml NAMESPACE sample SHARDS 3 PYTHON_MODULE module)
install(TARGETS sample DESTINATION .)
install(FILES ${module} DESTINATION .)

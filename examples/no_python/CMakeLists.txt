# fastdispatch_DIR is lib/cmake/fastdispatch in a wheel, or in a clone's `cmake --install`.
#
#   cmake -S . -B build -Dfastdispatch_DIR="$(python -m fastdispatch --cmake-dir)"
#   cmake --build build && ctest --test-dir build --verbose
cmake_minimum_required(VERSION 3.24)
project(no_python LANGUAGES CXX)

find_package(fastdispatch CONFIG REQUIRED)

add_executable(sensors sensors.cpp)
target_link_libraries(sensors PRIVATE fastdispatch::fastdispatch)

enable_testing()
add_test(NAME sensors COMMAND sensors)
set_tests_properties(sensors PROPERTIES PASS_REGULAR_EXPRESSION [[^first row: 21, by the contiguous kernel
first column: 22, by the default kernel
unchecked: nan
checked: sensors::mean got NaN at index 1
]])

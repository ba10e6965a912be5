# Every CMake build in CI reads this, as its toolchain file.
set(FASTDISPATCH_WERROR ON CACHE BOOL "")

find_program(CCACHE ccache)
if(CCACHE)
  set(cached_sources "${CMAKE_SOURCE_DIR}")
  if(EXISTS "${CMAKE_SOURCE_DIR}/csrc")
    # Not the whole checkout: its copies use the pybind11 in its .venv, by the absolute path.
    string(APPEND cached_sources /csrc)
  endif()
  set(CMAKE_CXX_COMPILER_LAUNCHER
    bash "${CMAKE_CURRENT_LIST_DIR}/cached" "${cached_sources}" CACHE STRING "")
endif()

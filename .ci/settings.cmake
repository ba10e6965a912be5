# Every CMake build in CI reads this, as its toolchain file.
set(FASTDISPATCH_WERROR ON CACHE BOOL "")

find_program(CCACHE ccache)
if(CCACHE)
  # ccache makes the paths under its base relative. Copies of the sources then share their
  # compiles, as long as each is built two folders down, as in build/python.
  set(CMAKE_CXX_COMPILER_LAUNCHER
    env "CCACHE_BASEDIR=${CMAKE_SOURCE_DIR}/csrc" "${CCACHE}" CACHE STRING "")
endif()

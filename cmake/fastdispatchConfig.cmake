include("${CMAKE_CURRENT_LIST_DIR}/fastdispatchTargets.cmake")

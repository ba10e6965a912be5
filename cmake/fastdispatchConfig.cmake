include("${CMAKE_CURRENT_LIST_DIR}/fastdispatchTargets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/fastdispatchAddOps.cmake")

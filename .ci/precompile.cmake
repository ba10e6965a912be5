# Shortens the unoptimised builds, whose time goes mostly on reading the same headers. pybind11 is
# left out: few files use it, and every file would then compile its inline functions.
function(precompile_headers)
  set(common <algorithm> <fastdispatch/fastdispatch.h>)
  target_precompile_headers(fastdispatch PRIVATE ${common})
  if(TARGET _core)
    target_precompile_headers(_core PRIVATE <Python.h> ${common})
  endif()
endfunction()
cmake_language(DEFER CALL precompile_headers)

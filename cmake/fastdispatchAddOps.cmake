cmake_policy(VERSION 3.24)

# fastdispatch_add_ops(<target> YAML <file> NAMESPACE <name>
#                      [SHARDS <count>] [PYTHON_MODULE <variable>])
#
# Generates the bindings of the ops in a YAML file, and compiles them into an existing target.
function(fastdispatch_add_ops target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "YAML;NAMESPACE;SHARDS;PYTHON_MODULE" "")
  if(DEFINED arg_UNPARSED_ARGUMENTS OR DEFINED arg_KEYWORDS_MISSING_VALUES
     OR NOT DEFINED arg_YAML OR NOT DEFINED arg_NAMESPACE)
    message(FATAL_ERROR "Usage: fastdispatch_add_ops(<target> YAML <file> NAMESPACE <name> "
                        "[SHARDS <count>] [PYTHON_MODULE <variable>])")
  endif()
  if(NOT TARGET ${target})
    message(FATAL_ERROR "fastdispatch_add_ops: there is no target ${target}. Add it first.")
  endif()
  get_target_property(type ${target} TYPE)
  if(NOT type MATCHES "^(MODULE_LIBRARY|SHARED_LIBRARY|EXECUTABLE)$")
    # A linker would drop the registrations from a static library without a word.
    message(FATAL_ERROR
      "fastdispatch_add_ops: ${target} must be a MODULE or SHARED library, or a program.")
  endif()
  if(NOT arg_NAMESPACE MATCHES "^[A-Za-z_][A-Za-z0-9_]*$")
    message(FATAL_ERROR "fastdispatch_add_ops: NAMESPACE must be one name, not '${arg_NAMESPACE}'.")
  endif()
  if(NOT DEFINED arg_SHARDS)
    set(arg_SHARDS 1)
  elseif(NOT arg_SHARDS MATCHES "^[1-9][0-9]*$" OR arg_SHARDS GREATER 256)
    message(FATAL_ERROR "fastdispatch_add_ops: SHARDS must be 1 to 256, not '${arg_SHARDS}'.")
  endif()
  cmake_path(ABSOLUTE_PATH arg_YAML NORMALIZE)
  _fastdispatch_find_generator(python generator_sources)

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${target}_generated/${arg_NAMESPACE}")
  set(stem "${folder}/${arg_NAMESPACE}")
  set(sources "${stem}_library.cpp")
  math(EXPR last "${arg_SHARDS} - 1")
  foreach(index RANGE ${last})
    list(APPEND sources "${stem}_shard_${index}.cpp")
  endforeach()
  if(NOT type STREQUAL "EXECUTABLE")
    set(library "--library=$<TARGET_FILE_NAME:${target}>")
  else()
    set(library "")
  endif()

  # Only the stamp is an output. Make would touch every other one, and so recompile all shards.
  add_custom_command(
    OUTPUT "${folder}.stamp"
    BYPRODUCTS ${sources} "${stem}_kernels.h" "${stem}_ops.h" "${stem}_ops.py"
    COMMAND "${python}" -P -m fastdispatch gen "${arg_YAML}" --namespace "${arg_NAMESPACE}"
            --out "${folder}" --shards ${arg_SHARDS} ${library}
    COMMAND "${CMAKE_COMMAND}" -E touch "${folder}.stamp"
    DEPENDS "${arg_YAML}" ${generator_sources}
    COMMENT "Generating the bindings of ${arg_NAMESPACE}"
    VERBATIM)
  add_custom_target(${target}_${arg_NAMESPACE}_bindings DEPENDS "${folder}.stamp")
  add_dependencies(${target} ${target}_${arg_NAMESPACE}_bindings)
  target_sources(${target} PRIVATE ${sources})
  target_include_directories(${target} PUBLIC "$<BUILD_INTERFACE:${folder}>")
  # Through the properties, since a target cannot mix the two forms of target_link_libraries.
  set_property(TARGET ${target} APPEND PROPERTY LINK_LIBRARIES fastdispatch::fastdispatch)
  set_property(TARGET ${target} APPEND PROPERTY INTERFACE_LINK_LIBRARIES fastdispatch::fastdispatch)
  if(DEFINED arg_PYTHON_MODULE)
    set(${arg_PYTHON_MODULE} "${stem}_ops.py" PARENT_SCOPE)
  endif()
endfunction()

# The generator's own sources are inputs too, so that an upgrade writes the bindings again.
function(_fastdispatch_find_generator python_variable sources_variable)
  if(NOT Python_EXECUTABLE)
    find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
  endif()
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -P -X utf8 -c "from fastdispatch import _gen; print(_gen.__file__)"
    OUTPUT_VARIABLE file OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_VARIABLE error RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "fastdispatch_add_ops: ${Python_EXECUTABLE} cannot run the generator. Set "
                        "Python_EXECUTABLE to a Python that has fastdispatch and PyYAML.\n${error}")
  endif()
  file(TO_CMAKE_PATH "${file}" file)
  cmake_path(GET file PARENT_PATH package)
  file(GLOB sources "${package}/*.py")
  set(${python_variable} "${Python_EXECUTABLE}" PARENT_SCOPE)
  set(${sources_variable} "${sources}" PARENT_SCOPE)
endfunction()

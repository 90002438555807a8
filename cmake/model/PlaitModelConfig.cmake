# plait_add_model(<name> MODEL <file> [TARGET c|llvm] [OPTIONS <option>...] [DEPENDS <file>...])
#
# Adds the static library <name>, with the header <name>.h, which `plait compile` writes during the
# build. This package needs only that command, so it suits a cross-compiled project.

# A wheel puts this file in PREFIX/share/cmake/PlaitModel, and the command in PREFIX/bin.
find_program(PLAIT_COMMAND plait HINTS "${CMAKE_CURRENT_LIST_DIR}/../../../bin"
             NO_CMAKE_FIND_ROOT_PATH DOC "The plait command, which runs on the build machine")

cmake_policy(VERSION 3.20...3.25)

function(plait_add_model name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "MODEL;TARGET" "OPTIONS;DEPENDS")
  if(NOT DEFINED arg_TARGET)
    set(arg_TARGET c)
  endif()

  if(NOT name MATCHES "^[A-Za-z][A-Za-z0-9_]*$")
    set(problem "received the name '${name}', expected a C identifier")
  elseif(DEFINED arg_UNPARSED_ARGUMENTS)
    set(problem "received '${arg_UNPARSED_ARGUMENTS}', expected MODEL, TARGET, OPTIONS or DEPENDS")
  elseif("${arg_MODEL}" STREQUAL "")
    set(problem "received no MODEL, expected an .onnx or .tflite file")
  elseif(NOT arg_TARGET MATCHES "^(c|llvm)$")
    set(problem "received the TARGET '${arg_TARGET}', expected c or llvm")
  elseif(arg_OPTIONS MATCHES "(^|;)(--target|--name|-o)")
    set(problem "received ${CMAKE_MATCH_2} among the OPTIONS, which this function sets itself")
  elseif(arg_TARGET STREQUAL "llvm" AND arg_OPTIONS MATCHES "(^|;)--accelerator")
    # Whether there is a file of calls would be known only during the build.
    set(problem "received --accelerator with the TARGET llvm, expected c")
  elseif(NOT CMAKE_C_COMPILER_LOADED)
    set(problem "the project does not enable the language C")
  elseif(NOT PLAIT_COMMAND)
    set(problem "the plait command was not found: install Plait with pip, or set PLAIT_COMMAND")
  else()
    set(problem "")
  endif()
  if(problem)
    message(FATAL_ERROR "plait_add_model: ${problem}")
  endif()

  set(files ${name}.h ${name}.c)
  if(arg_TARGET STREQUAL "llvm")
    set(files ${name}.h ${name}.o)
  endif()
  if("--weights-file" IN_LIST arg_OPTIONS)
    list(APPEND files ${name}.weights ${name}_weights.h ${name}_weights.c ${name}_error.h
                      ${name}_error.c)
  endif()
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}.plait")
  list(TRANSFORM files PREPEND "${folder}/")
  cmake_path(ABSOLUTE_PATH arg_MODEL NORMALIZE)

  add_custom_command(
    OUTPUT ${files}
    COMMAND "${PLAIT_COMMAND}" compile "${arg_MODEL}" --target ${arg_TARGET} --name ${name}
            -o "${folder}" ${arg_OPTIONS}
    DEPENDS "${arg_MODEL}" "${PLAIT_COMMAND}" ${arg_DEPENDS}
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMENT "Compiling the model ${name}"
    VERBATIM)
  add_library(${name} STATIC ${files})
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE C)
  target_include_directories(${name} PUBLIC "${folder}")
  target_link_libraries(${name} PUBLIC $<$<C_COMPILER_ID:GNU,Clang>:m>)
endfunction()

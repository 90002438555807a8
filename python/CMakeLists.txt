find_package(Python COMPONENTS Interpreter Development.Module REQUIRED)
find_package(pybind11 3 CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
pybind11_add_module(_core NO_EXTRAS ${sources})
target_link_libraries(_core PRIVATE plait_driver plait_ops)
plait_precompile(_core <pybind11/numpy.h> <pybind11/stl.h>)
target_compile_definitions(_core PRIVATE PLAIT_VERSION="${PROJECT_VERSION}")
# Debian's LLVM asks for Z3, which nothing here calls and a wheel would have to bundle.
target_link_options(_core PRIVATE LINKER:--as-needed)

option(PLAIT_STATIC_LIBSTDCXX "Link libstdc++ into the extension, for systems with an older one" OFF)
if(PLAIT_STATIC_LIBSTDCXX)
  target_link_options(_core PRIVATE -static-libstdc++)
  # Or pybind11 would share its state, and so exceptions, with modules that use the system's copy.
  target_compile_definitions(_core PRIVATE PYBIND11_COMPILER_TYPE="plait")
endif()

# Saved code is run only by the sources that made it. A version number would not change often enough.
set(patterns codegen compiler include passes runtime)
list(TRANSFORM patterns REPLACE "(.+)" "${PROJECT_SOURCE_DIR}/\\1/*.h;${PROJECT_SOURCE_DIR}/\\1/*.cpp")
file(GLOB_RECURSE compiler_sources CONFIGURE_DEPENDS ${patterns})
add_custom_command(
  OUTPUT source_digest.h
  COMMAND ${CMAKE_COMMAND} "-DSOURCES=${compiler_sources}" -DOUTPUT=source_digest.h
          -P ${CMAKE_CURRENT_SOURCE_DIR}/source_digest.cmake
  DEPENDS ${compiler_sources} source_digest.cmake
  COMMENT "Digesting the compiler's sources"
  VERBATIM)
add_custom_target(source_digest DEPENDS source_digest.h)
add_dependencies(_core source_digest)
target_include_directories(_core PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

install(TARGETS _core DESTINATION plait COMPONENT python EXCLUDE_FROM_ALL)

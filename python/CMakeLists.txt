find_package(Python COMPONENTS Interpreter Development.Module REQUIRED)
find_package(pybind11 3 CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
pybind11_add_module(_core NO_EXTRAS ${sources})
target_link_libraries(_core PRIVATE plait_driver plait_ops)
plait_precompile(_core <pybind11/numpy.h> <pybind11/stl.h>)
target_compile_definitions(_core PRIVATE PLAIT_VERSION="${PROJECT_VERSION}")
# Another package in the process may bring its own LLVM, so none of this one's symbols is exported.
target_link_options(_core PRIVATE "$<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL>")

install(TARGETS _core DESTINATION plait)


# Only Vulkan's headers are needed, since the loader is opened at run time.
find_path(VULKAN_HEADERS vulkan/vulkan_core.h HINTS ENV VULKAN_SDK ENV CONDA_PREFIX
          PATH_SUFFIXES include)
if(NOT VULKAN_HEADERS)
  message(FATAL_ERROR "Vulkan's headers were not found. Set VULKAN_HEADERS to their include folder.")
endif()
target_include_directories(stub_model SYSTEM PUBLIC ${VULKAN_HEADERS})
target_link_libraries(stub_model PRIVATE ${CMAKE_DL_LIBS})
# A layer's exceptions pass through C on their way to stub_vulkan_guard.cpp.
target_compile_options(stub_model PRIVATE $<$<C_COMPILER_ID:GNU,Clang>:-fexceptions>)

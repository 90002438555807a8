# The NDK has NNAPI's header, and libandroid for shared memory. libneuralnetworks.so is not linked:
# the stub looks for it at run time.
find_path(NNAPI_INCLUDE_DIR android/NeuralNetworks.h)
find_library(NNAPI_ANDROID_LIBRARY android)
if(NOT NNAPI_INCLUDE_DIR OR NOT NNAPI_ANDROID_LIBRARY)
  message(FATAL_ERROR
    "android/NeuralNetworks.h or libandroid was not found. Configure with "
    "-DCMAKE_TOOLCHAIN_FILE=NDK/build/cmake/android.toolchain.cmake -DANDROID_PLATFORM=26.")
endif()
find_package(Threads REQUIRED)
target_include_directories(stub_model SYSTEM PRIVATE ${NNAPI_INCLUDE_DIR})
target_link_libraries(stub_model PUBLIC ${NNAPI_ANDROID_LIBRARY} ${CMAKE_DL_LIBS} Threads::Threads)

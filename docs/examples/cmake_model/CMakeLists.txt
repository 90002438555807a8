# The program in ../firmware, built by CMake:
#   cmake -B build --toolchain cortex-m4.cmake -DMODEL=kws.tflite && cmake --build build
cmake_minimum_required(VERSION 3.21)
project(firmware C)

set(MODEL "" CACHE FILEPATH "An int8 TFLite model")

# The package is the build machine's, so it is not under the target's root.
find_package(PlaitModel REQUIRED NO_CMAKE_FIND_ROOT_PATH)
plait_add_model(net MODEL "${MODEL}" OPTIONS --cpu cortex-m4 --io-in-arena)

set(board "${PROJECT_SOURCE_DIR}/../firmware")
add_executable(firmware.elf "${board}/main.c" "${board}/board.c")
target_link_libraries(firmware.elf PRIVATE net)
target_link_options(firmware.elf PRIVATE -nostartfiles --specs=nano.specs "-T${board}/memory.ld"
                    LINKER:--gc-sections,-z,noexecstack)

# Builds in the directory that models.py wrote to.
cmake_minimum_required(VERSION 3.18)
project(chained C CXX)

add_subdirectory(${CMAKE_BINARY_DIR}/detector detector-build)
add_subdirectory(${CMAKE_BINARY_DIR}/classifier classifier-build)

add_executable(chained main.c)
target_link_libraries(chained PRIVATE detector_model classifier_model)

cmake_minimum_required(VERSION 3.20)
project(layer CXX)

find_package(Plait REQUIRED)

add_executable(layer main.cpp)
target_link_libraries(layer PRIVATE Plait::Plait)

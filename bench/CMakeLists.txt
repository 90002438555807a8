find_package(benchmark REQUIRED)

function(plait_benchmark name)
  add_executable(${name}_benchmark ${name}.cpp values.cpp ${ARGN})
  target_link_libraries(${name}_benchmark PRIVATE plait_driver plait_ops benchmark::benchmark)
endfunction()

plait_benchmark(passes)
plait_benchmark(fusion cases.cpp by_hand.cpp)
set_source_files_properties(by_hand.cpp PROPERTIES COMPILE_OPTIONS
                            "-O3;-march=native;-ffp-contract=fast")
# Tuned for Intel, a compiler keeps to 256-bit vectors, and the register tiles would spill.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set_property(SOURCE by_hand.cpp APPEND PROPERTY COMPILE_OPTIONS -mprefer-vector-width=512)
endif()

# These time nothing. They keep the benchmarks running, and Plait equal to the hand-written loops.
add_test(NAME fusion_benchmark
         COMMAND fusion_benchmark --benchmark_min_time=0 --benchmark_filter=/plait$)
add_test(NAME passes_benchmark COMMAND passes_benchmark --benchmark_filter=/warm/100/)

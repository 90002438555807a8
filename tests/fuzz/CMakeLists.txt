# A libFuzzer program for each parser. As a test, it makes a fixed series of mutations of its seeds.
# Only the `fuzz` preset instruments the IR library, so that coverage guides them.
function(plait_fuzzer name runs)
  add_executable(${name}_fuzzer ${name}_fuzzer.cpp ${ARGN})
  target_compile_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  file(GLOB seeds CONFIGURE_DEPENDS seeds/${name}/*)
  list(JOIN seeds "," seeds)
  add_test(NAME fuzz_${name} COMMAND ${name}_fuzzer -seed=1 -runs=${runs} -verbosity=0 -keep_seed=1
                                     -mutate_depth=1 -seed_inputs=${seeds})
endfunction()

plait_fuzzer(ir_text 3000 text_mutator.cpp)
target_link_libraries(ir_text_fuzzer PRIVATE plait_ir)
if(CMAKE_CXX_FLAGS_DEBUG MATCHES fuzzer-no-link)
  set_source_files_properties(${PROJECT_SOURCE_DIR}/compiler/ir/verify/bounds.cpp TARGET_DIRECTORY plait_ir
                              PROPERTIES COMPILE_DEFINITIONS FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)
endif()

set(reader ${PROJECT_SOURCE_DIR}/runtime/stubs/weights)
plait_fuzzer(weights 20000 ${reader}/stub_weights.c ${reader}/stub_error.c)
target_include_directories(weights_fuzzer PRIVATE . ${reader})

llvm_map_components_to_libnames(llvm_libraries
  OrcJIT Passes X86CodeGen X86Desc X86Info AArch64CodeGen AArch64Desc AArch64Info
  RISCVCodeGen RISCVDesc RISCVInfo)

plait_layer(llvm codegen/llvm plait_c)
target_include_directories(plait_llvm SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(plait_llvm PRIVATE ${llvm_libraries} Threads::Threads)
plait_precompile(plait_llvm <llvm/IR/IRBuilder.h>)

# Another library in the process may bring its own LLVM, so ours exports nothing. A program is left
# alone: hiding a sanitizer's static runtime would split malloc from free.
set(is_library $<NOT:$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>>)
target_link_options(plait_llvm INTERFACE $<${is_library}:LINKER:--exclude-libs=ALL> LINKER:--gc-sections)

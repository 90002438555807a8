plait_layer(llvm codegen/llvm plait_ir)

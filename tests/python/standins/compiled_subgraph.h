// Loads a library from compiled_subgraph.py, with which a stand-in computes real results.
#pragma once

#include <dlfcn.h>

#include "standin.h"

struct compiled_subgraph {
  void* library;
  // On dense floats in the shapes of the .onnx, one call at a time. It allocates nothing, and
  // returns 0 on success.
  int (*run)(const void* const inputs[], void* const outputs[]);
};

inline compiled_subgraph compiled_subgraph_open(const char* path) {
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  void* entry = library ? dlsym(library, "compiled_subgraph_entry") : nullptr;
  standin_require(entry != nullptr, "the model file names a compiled subgraph");
  return {library, reinterpret_cast<decltype(compiled_subgraph::run)>(entry)};
}

inline void compiled_subgraph_close(compiled_subgraph subgraph) {
  if (subgraph.library) dlclose(subgraph.library);
}

/* Loads a library from compiled_subgraph.py, with which a stand-in computes real results. */
#ifndef COMPILED_SUBGRAPH_H
#define COMPILED_SUBGRAPH_H

#include <dlfcn.h>
#include <string.h>

#include "standin.h"

typedef struct compiled_subgraph {
  void* library;
  /* On dense floats in the shapes of the .onnx, one call at a time. It allocates nothing, and
     returns 0 on success. */
  int (*run)(const void* const inputs[], void* const outputs[]);
} compiled_subgraph;

static inline compiled_subgraph compiled_subgraph_open(const char* path) {
  compiled_subgraph subgraph;
  void* entry;
  subgraph.library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  entry = subgraph.library ? dlsym(subgraph.library, "compiled_subgraph_entry") : NULL;
  standin_require(entry != NULL, "the model file names a compiled subgraph");
  memcpy(&subgraph.run, &entry, sizeof entry); /* ISO C has no cast to a function pointer. */
  return subgraph;
}

static inline void compiled_subgraph_close(compiled_subgraph subgraph) {
  if (subgraph.library) dlclose(subgraph.library);
}

#endif

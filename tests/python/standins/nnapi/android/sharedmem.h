/* A stand-in for the NDK's header, with only what the stub uses. */
#ifndef STANDIN_SHAREDMEM_H
#define STANDIN_SHAREDMEM_H

#include <stddef.h>

/* Gives a descriptor that can be mapped, or -1. */
int ASharedMemory_create(const char* name, size_t size);

#endif

/* What the stand-ins for vendors' runtimes report to stub_harness.c. */
#ifndef STANDIN_H
#define STANDIN_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Each vendor call that can fail asks this first. The harness has each fail in turn. */
int standin_fails(const char* call);
/* Ends the program with the rule that was broken, unless `holds`. */
void standin_require(int holds, const char* rule);
/* Bytes of tensors that the real runtime would have copied or transferred here. */
void standin_copied(size_t bytes);
/* A handle, mapping or buffer that the stub must give back. */
void standin_acquired(void);
void standin_released(void);
/* Around the stand-in's own work during a run, whose allocations are not the stub's. */
void standin_enter(void);
void standin_leave(void);

#ifdef __cplusplus
}
#endif

#endif

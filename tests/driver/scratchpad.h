// What the calls in offload_test.cpp include. It is C.
#include <string.h>

static float spad[100];

static inline void move(void* to, int to_stride, const void* from, int from_stride, int rows,
                        int bytes) {
  for (int row = 0; row < rows; ++row) {
    memcpy((char*)to + row * to_stride, (const char*)from + row * from_stride, bytes);
  }
}

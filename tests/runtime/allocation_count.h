#pragma once

#include <cstdint>

/// How many times any thread has called operator new.
int64_t allocation_count();

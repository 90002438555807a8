#pragma once

#include <cstdint>

/// How many times any thread has allocated memory.
int64_t allocation_count();

/* BMCV has one header for C++ and one for C. */
#include "bmcv_api_ext_c.h"

/* A stand-in for as much of Sophon's BMRuntime as a stub uses. See device.h. */
#ifndef STANDIN_BMRUNTIME_INTERFACE_H
#define STANDIN_BMRUNTIME_INTERFACE_H

#include "bmlib_runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { BM_FLOAT32 = 0, BM_FLOAT16 = 1, BM_INT8 = 2, BM_UINT8 = 3 } bm_data_type_t;
typedef enum { BM_STORE_1N = 0 } bm_store_mode_t;
typedef struct {
  int num_dims, dims[8];
} bm_shape_t;
typedef struct {
  bm_data_type_t dtype;
  bm_shape_t shape;
  bm_device_mem_t device_mem;
  bm_store_mode_t st_mode;
} bm_tensor_t;
typedef struct {
  bm_shape_t *input_shapes, *output_shapes;
  bm_device_mem_t *input_mems, *output_mems;
} bm_stage_info_t;
typedef struct {
  bool is_dynamic;
  int addr_mode, input_num, output_num, stage_num;
  bm_data_type_t *input_dtypes, *output_dtypes;
  float *input_scales, *output_scales;
  int *input_zero_point, *output_zero_point;
  bm_stage_info_t* stages;
} bm_net_info_t;

void* bmrt_create(bm_handle_t handle);
void bmrt_destroy(void* opaque);
bool bmrt_load_bmodel(void* opaque, const char* path);
const bm_net_info_t* bmrt_get_network_info(void* opaque, const char* name);
bool bmrt_launch_tensor_ex(void* opaque, const char* name, const bm_tensor_t inputs[],
                           int input_count, bm_tensor_t outputs[], int output_count, bool user_mem,
                           bool user_stmode);

#ifdef __cplusplus
}
#endif

#endif

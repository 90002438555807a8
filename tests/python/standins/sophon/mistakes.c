/* Makes the mistake that MISTAKE names, for the stand-in to refuse. It uses the harness's hook for
   options, and the network NETWORK of the file BMODEL, with one input and one output. */
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "bmcv_api_ext_c.h"
#include "bmruntime_interface.h"
#include "net_sophon.h"
#include "standin.h"

static int is(const char* mistake) { return strcmp(getenv("MISTAKE"), mistake) == 0; }

static bm_image image_on(bm_handle_t handle, int side, int stride, int heaps) {
  bm_image image;
  bm_device_mem_t memory;
  bm_image_create(handle, side, side, FORMAT_RGB_PLANAR, DATA_TYPE_EXT_1N_BYTE, &image, &stride);
  bm_malloc_device_byte_heap_mask(handle, &memory, heaps, 3 * side * stride);
  bm_image_attach_contiguous_mem(1, &image, memory);
  return image;
}

static void misuse_bmcv(bm_handle_t handle) {
  const int side = is("size") ? 8 : is("zoom") ? 576 : 32;
  bm_image from = image_on(handle, side, is("stride") ? 600 : 576, is("heap") ? 1 : 2);
  bm_image to = image_on(handle, 16, 64, 2);
  int crops = 1;
  bmcv_rect_t crop = {0, 0, side, side};
  bmcv_padding_atrr_t place = {0, 0, 16, 16, 0};
  bmcv_image_vpp_basic(handle, 1, &from, &to, &crops, &crop, &place, BMCV_INTER_LINEAR,
                       CSC_MAX_ENUM, NULL);
  const bmcv_convert_to_attr same = {1, 0, 1, 0, 1, 0};
  bmcv_image_convert_to(handle, 1, same, &to, &to);
}

static void run_network(bm_handle_t handle) {
  void* runtime = bmrt_create(handle);
  bmrt_load_bmodel(runtime, getenv("BMODEL"));
  const bm_stage_info_t* stage = bmrt_get_network_info(runtime, getenv("NETWORK"))->stages;
  bm_tensor_t input = {BM_FLOAT32, *stage->input_shapes, *stage->input_mems, BM_STORE_1N};
  bm_tensor_t output = {BM_FLOAT32, *stage->output_shapes, *stage->output_mems, BM_STORE_1N};
  unsigned long long x = 0, y = 0;
  if (is("page"))
    input.device_mem = bm_mem_from_device(bm_mem_get_device_addr(input.device_mem) + 64, 64);
  standin_require(!bm_mem_mmap_device_mem(handle, &input.device_mem, &x) &&
                      !bm_mem_mmap_device_mem(handle, &output.device_mem, &y),
                  "mapping succeeds");
  memset((void*)(uintptr_t)x, 0, NET_INPUT0_BYTES);
  if (!is("flush")) bm_mem_flush_device_mem(handle, &input.device_mem);
  if (is("dirty")) *(float*)(uintptr_t)y = 0;
  if (is("type")) input.dtype = BM_INT8;
  if (is("shape")) --input.shape.dims[0];
  bmrt_launch_tensor_ex(runtime, getenv("NETWORK"), &input, 1, &output, 1, true, false);
  if (!is("sync")) bm_thread_sync(handle);
  if (!is("invalidate")) bm_mem_invalidate_device_mem(handle, &output.device_mem);
  standin_require(!isnan(*(float*)(uintptr_t)y), "the output is a number");
  if (!is("unmap")) bm_mem_unmap_device_mem(handle, (void*)(uintptr_t)x, NET_INPUT0_BYTES);
  bm_mem_unmap_device_mem(handle, (void*)(uintptr_t)y, NET_OUTPUT0_BYTES);
  if (!is("order")) bmrt_destroy(runtime);
}

/* Two models share the caller's handle, which stays the caller's. */
static void share(bm_handle_t handle) {
  const net_options options = {handle, 7, 0};
  net_handle *first = NULL, *second = NULL;
  standin_require(!net_create(getenv("FOLDER"), &options, &first, NULL) &&
                      !net_create(getenv("FOLDER"), &options, &second, NULL) &&
                      !net_start(first, NULL) && !net_run(second, NULL) && !net_wait(first, NULL),
                  "both models run");
  net_destroy(first);
  net_destroy(second);
}

const net_options* harness_options(void) {
  bm_handle_t handle;
  bm_dev_request(&handle, 0);
  if (is("size") || is("zoom") || is("stride") || is("heap") || is("rows")) misuse_bmcv(handle);
  run_network(handle);
  share(handle);
  bm_dev_free(handle);
  return NULL;
}

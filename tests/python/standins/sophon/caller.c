/* Has stub_harness.c use what net_sophon.h adds. The environment says how:

     CALLER_DEVICE   the device_id
     CALLER_FRAMES   start this many frames
     CALLER_IMAGES   "FORMAT WIDTH HEIGHT ROW STRIDE HEAPS OFFSET DEVICE": start from bm_images of
                     the input's frames, whose rows of ROW bytes go STRIDE apart
     CALLER_THREAD   start on a thread that does not wait */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net_sophon.h"
#include "standin.h"

static int number(const char* name) { return getenv(name) ? atoi(getenv(name)) : 0; }

const net_options* harness_options(void) {
  static net_options options;
  options.device_id = number("CALLER_DEVICE");
  options.uses_bmcv = getenv("CALLER_IMAGES") != NULL;
  return &options;
}

#ifdef NET_BMCV
/* As a decoder would, with a handle of its own. */
static int start_images(net_handle* handle, int frames, net_error* error) {
  int format, width, height, row, stride, heaps, offset, device, created = 0;
  sscanf(getenv("CALLER_IMAGES"), "%d %d %d %d %d %d %d %d", &format, &width, &height, &row,
         &stride, &heaps, &offset, &device);
  const net_buffer input = net_input(handle, 0);
  const size_t rows = input.bytes / row, bytes = rows * stride;
  int strides[] = {stride, stride}, status = net_fail(error, "the caller's own call failed");
  bm_handle_t decoder;
  bm_device_mem_t memory;
  bm_image images[8];
  standin_enter();
  char* pixels = calloc(rows, stride);
  for (size_t y = 0; y < rows; ++y) memcpy(pixels + y * stride, (char*)input.data + y * row, row);
  if (bm_dev_request(&decoder, device) == BM_SUCCESS) {
    if (bm_malloc_device_byte_heap_mask(decoder, &memory, heaps, bytes + offset) == BM_SUCCESS) {
      const bm_device_mem_t all =
          bm_mem_from_device(bm_mem_get_device_addr(memory) + offset, bytes);
      while (created < frames &&
             !bm_image_create(decoder, height, width, format, DATA_TYPE_EXT_1N_BYTE,
                              &images[created], strides)) {
        ++created;
      }
      if (created == frames && !bm_memcpy_s2d(decoder, all, pixels) &&
          !bm_image_attach_contiguous_mem(frames, images, all)) {
        error->message[0] = '\0';
        memset(input.data, 0, input.bytes); /* Only the images have the frames now. */
        standin_leave();
        status = net_start_images(handle, images, frames, error);
        standin_enter();
      }
      while (created > 0) bm_image_destroy(images[--created]);
      bm_free_device(decoder, memory);
    }
    bm_dev_free(decoder);
  }
  free(pixels);
  standin_leave();
  return status;
}
#endif

typedef struct Start {
  net_handle* handle;
  net_error* error;
  int status;
} Start;

static void* start_elsewhere(void* opaque) {
  Start* start = opaque;
  start->status = net_start(start->handle, start->error);
  return NULL;
}

int harness_start(net_handle* handle, net_error* error) {
#ifdef NET_BMCV
  if (getenv("CALLER_IMAGES")) return start_images(handle, number("CALLER_FRAMES"), error);
#endif
  if (getenv("CALLER_FRAMES")) return net_start_frames(handle, number("CALLER_FRAMES"), error);
  if (!getenv("CALLER_THREAD")) return net_start(handle, error);
  Start start = {handle, error, 1};
  pthread_t thread;
  standin_enter();
  if (pthread_create(&thread, NULL, start_elsewhere, &start) == 0) pthread_join(thread, NULL);
  standin_leave();
  return start.status;
}

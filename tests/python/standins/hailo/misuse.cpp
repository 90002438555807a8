// Runs one frame of net_0.hef through the stand-in, with the mistake that $MISTAKE names.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <hailo/hailort.hpp>

extern "C" const void* harness_options() {
  using namespace hailort;
  const std::string mistake = std::getenv("MISTAKE");
  const auto check = [](hailo_status status) { standin::require(!status, "each call succeeds"); };
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));

  Hef hef = Hef::create(std::getenv("HEF")).release();
  const auto device = VDevice::create({1, nullptr, "UNIQUE"}).release();
  const auto model = device->create_infer_model(std::getenv("HEF")).release();
  const std::string input = hef.get_input_vstream_infos().release()[0].name;
  const std::string output = hef.get_output_vstream_infos().release()[0].name;
  if (mistake == "order") model->input(input).release().set_format_order(HAILO_FORMAT_ORDER_NC);
  const size_t in_bytes = model->input(input).release().get_frame_size();
  const size_t out_bytes = model->output(output).release().get_frame_size();

  const int flags = MAP_ANONYMOUS | (mistake == "private" ? MAP_PRIVATE : MAP_SHARED);
  auto* const pages =
      static_cast<uint8_t*>(mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, flags, -1, 0));
  uint8_t* const in = pages + (mistake == "misaligned" ? 8 : 0);
  void* out = pages + page;
  if (mistake == "short") standin::require(!posix_memalign(&out, page, out_bytes), "memory");
  if (mistake != "unmapped") check(device->dma_map(in, in_bytes, HAILO_DMA_BUFFER_DIRECTION_H2D));
  check(device->dma_map(out, out_bytes, HAILO_DMA_BUFFER_DIRECTION_D2H));
  {
    auto configured = model->configure().release();
    auto bindings = configured.create_bindings().release();
    check(bindings.input(input).release().set_buffer({in, mistake == "size" ? page : in_bytes}));
    check(bindings.output(output).release().set_buffer({out, out_bytes}));
    if (mistake != "hasty") check(configured.wait_for_async_ready(std::chrono::seconds(1)));
    auto job = configured.run_async(bindings, {});
    check(job.status());
    job.release().detach();
    if (mistake == "touched") *in = 1;
    if (mistake == "early") device->dma_unmap(in, in_bytes, HAILO_DMA_BUFFER_DIRECTION_H2D);
  }
  if (mistake == "freed") munmap(pages, 2 * page);
  device->dma_unmap(in, in_bytes, HAILO_DMA_BUFFER_DIRECTION_H2D);
  if (mistake != "mapped") device->dma_unmap(out, out_bytes, HAILO_DMA_BUFFER_DIRECTION_D2H);
  if (mistake != "leaked") munmap(pages, 2 * page);
  return nullptr;
}

// A stand-in for the part of HailoRT's interface that Plait's stubs use.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

enum hailo_status {
  HAILO_SUCCESS = 0,
  HAILO_INVALID_ARGUMENT = 2,
  HAILO_TIMEOUT = 4,
  HAILO_INVALID_OPERATION = 6,
  HAILO_NOT_IMPLEMENTED = 7,
  HAILO_INTERNAL_FAILURE = 8,
  HAILO_OPEN_FILE_FAILURE = 13,
  HAILO_INVALID_HEF = 26,
  HAILO_NOT_FOUND = 61,
  HAILO_STREAM_ABORT = 63,
  HAILO_DRIVER_NOT_INSTALLED = 64,
  HAILO_OUT_OF_PHYSICAL_DEVICES = 74,
  HAILO_INVALID_DRIVER_VERSION = 76,
};
enum hailo_format_type_t {
  HAILO_FORMAT_TYPE_AUTO,
  HAILO_FORMAT_TYPE_UINT8,
  HAILO_FORMAT_TYPE_UINT16,
  HAILO_FORMAT_TYPE_FLOAT32,
};
enum hailo_format_order_t {
  HAILO_FORMAT_ORDER_AUTO = 0,
  HAILO_FORMAT_ORDER_NHWC = 1,
  HAILO_FORMAT_ORDER_NHCW = 2,
  HAILO_FORMAT_ORDER_FCR = 3,
  HAILO_FORMAT_ORDER_F8CR = 4,
  HAILO_FORMAT_ORDER_NC = 6,
  HAILO_FORMAT_ORDER_RGB888 = 10,
  HAILO_FORMAT_ORDER_NV12 = 13,
};
enum hailo_format_flags_t { HAILO_FORMAT_FLAGS_NONE = 0, HAILO_FORMAT_FLAGS_TRANSPOSED = 2 };
enum hailo_stream_flags_t { HAILO_STREAM_FLAGS_NONE, HAILO_STREAM_FLAGS_ASYNC };
enum hailo_stream_interface_t { HAILO_STREAM_INTERFACE_PCIE };
enum hailo_dma_buffer_direction_t {
  HAILO_DMA_BUFFER_DIRECTION_H2D,
  HAILO_DMA_BUFFER_DIRECTION_D2H,
};

struct hailo_3d_image_shape_t {
  uint32_t height, width, features;
};
struct hailo_format_t {
  hailo_format_type_t type;
  hailo_format_order_t order;
  hailo_format_flags_t flags;
};
struct hailo_quant_info_t {
  float qp_zp, qp_scale, limvals_min, limvals_max;
};
struct hailo_stream_info_t {
  char name[128];
  hailo_3d_image_shape_t shape, hw_shape;
  uint32_t hw_frame_size;
  hailo_format_t format;
  bool is_mux;
};
struct hailo_vstream_info_t {
  char name[128];
  hailo_3d_image_shape_t shape;
  hailo_format_t format;
  hailo_quant_info_t quant_info;
};
struct hailo_device_id_t {
  char id[32];
};
struct hailo_vdevice_params_t {
  uint32_t device_count;
  hailo_device_id_t* device_ids;
  const char* group_id;
};
struct hailo_stream_parameters_t {
  hailo_stream_flags_t flags;
};
struct hailo_network_parameters_t {
  uint16_t batch_size;
};

const char* hailo_get_status_message(hailo_status status);
hailo_status hailo_init_vdevice_params(hailo_vdevice_params_t* params);

namespace standin {
class Chip;
class Session;
struct Network;
struct Port;
void require(bool holds, const char* rule);
}  // namespace standin

namespace hailort {

template <typename T>
class [[nodiscard]] Expected {
 public:
  Expected(T value) : value_(std::move(value)) {}
  Expected(hailo_status status) : status_(status) {}
  hailo_status status() const { return status_; }
  T release() {
    standin::require(value_.has_value(), "only a success has a value");
    return std::move(*value_);
  }

 private:
  std::optional<T> value_;
  hailo_status status_ = HAILO_SUCCESS;
};
template <typename T>
using ExpectedRef = Expected<std::reference_wrapper<T>>;

class MemoryView {
 public:
  MemoryView() = default;
  MemoryView(void* data, size_t size) : data_(static_cast<uint8_t*>(data)), size_(size) {}
  uint8_t* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  uint8_t* data_ = nullptr;
  size_t size_ = 0;
};

struct Hef {
  static Expected<Hef> create(const std::string& path);
  std::vector<std::string> get_network_groups_names() const;
  Expected<std::vector<hailo_stream_info_t>> get_all_stream_infos() const;
  Expected<std::vector<hailo_vstream_info_t>> get_input_vstream_infos() const;
  Expected<std::vector<hailo_vstream_info_t>> get_output_vstream_infos() const;
  Expected<std::vector<std::string>> get_original_names_from_vstream_name(
      const std::string& name) const;

  std::shared_ptr<standin::Network> network;
};

struct AsyncInferCompletionInfo {
  hailo_status status;
};
using Callback = std::function<void(const AsyncInferCompletionInfo&)>;

class AsyncInferJob {
 public:
  explicit AsyncInferJob(standin::Session* session) : session_(session) {}
  AsyncInferJob(AsyncInferJob&& other) noexcept : session_(other.session_) { other.detach(); }
  ~AsyncInferJob();
  void detach() { session_ = nullptr; }

 private:
  standin::Session* session_;
};

struct ConfiguredInferModel {
  struct Bindings {
    struct InferStream {
      [[nodiscard]] hailo_status set_buffer(MemoryView buffer);
      MemoryView* view;
    };
    Expected<InferStream> input(const std::string& name);
    Expected<InferStream> output(const std::string& name);

    const standin::Network* network;
    std::vector<MemoryView> views;
  };
  Expected<Bindings> create_bindings();
  [[nodiscard]] hailo_status wait_for_async_ready(std::chrono::milliseconds timeout);
  Expected<AsyncInferJob> run_async(const Bindings& bindings, Callback callback);
  hailo_status shutdown();

  std::shared_ptr<standin::Session> session;
};

struct InferModel {
  struct InferStream {
    void set_format_type(hailo_format_type_t type) { format->type = type; }
    void set_format_order(hailo_format_order_t order) { format->order = order; }
    size_t get_frame_size() const;

    const standin::Port* port;
    hailo_format_t* format;
  };
  Expected<InferStream> input(const std::string& name);
  Expected<InferStream> output(const std::string& name);
  void set_batch_size(uint16_t size) { batch_size = size; }
  Expected<ConfiguredInferModel> configure();

  standin::Chip* chip;
  Hef hef;
  std::vector<hailo_format_t> formats;
  uint16_t batch_size = 0;
};

struct RawStream {
  size_t get_frame_size() const;
  [[nodiscard]] hailo_status wait_for_async_ready(size_t size, std::chrono::milliseconds timeout);

  standin::Session* session;
  size_t port;
};
struct InputStream : RawStream {
  [[nodiscard]] hailo_status write_async(const MemoryView& buffer, const Callback& callback);
};
struct OutputStream : RawStream {
  [[nodiscard]] hailo_status read_async(MemoryView buffer, const Callback& callback);
};

struct ConfiguredNetworkGroup {
  ExpectedRef<InputStream> get_input_stream_by_name(const std::string& name);
  ExpectedRef<OutputStream> get_output_stream_by_name(const std::string& name);
  hailo_status shutdown();

  std::shared_ptr<standin::Session> session;
  std::map<std::string, InputStream> inputs;
  std::map<std::string, OutputStream> outputs;
};

struct ConfigureNetworkParams {
  std::map<std::string, hailo_stream_parameters_t> stream_params_by_name;
  std::map<std::string, hailo_network_parameters_t> network_params_by_name;
};
using NetworkGroupsParamsMap = std::map<std::string, ConfigureNetworkParams>;

struct VDevice {
  static Expected<std::unique_ptr<VDevice>> create(const hailo_vdevice_params_t& params);
  Expected<std::shared_ptr<InferModel>> create_infer_model(const std::string& path);
  Expected<hailo_stream_interface_t> get_default_streams_interface() const;
  Expected<NetworkGroupsParamsMap> create_configure_params(Hef& hef) const;
  Expected<std::vector<std::shared_ptr<ConfiguredNetworkGroup>>> configure(
      Hef& hef, const NetworkGroupsParamsMap& params);
  [[nodiscard]] hailo_status dma_map(void* address, size_t size,
                                     hailo_dma_buffer_direction_t direction);
  hailo_status dma_unmap(void* address, size_t size, hailo_dma_buffer_direction_t direction);

  std::shared_ptr<standin::Chip> chip;
};

}  // namespace hailort

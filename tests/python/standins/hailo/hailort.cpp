// HailoRT's calls. Each that returns a status can be made to fail, but for those that clean up.
#include <cstdlib>
#include <fstream>
#include <stdexcept>
#include <utility>

#include "chip.h"

using standin::has_quirk;
using standin::Port;
using standin::require;

#define MAY_FAIL(call) \
  if (standin_fails(call)) return HAILO_INTERNAL_FAILURE

namespace {

// HailoRT allocates for each frame, which is not the stub's doing.
struct OwnWork {
  OwnWork() { standin_enter(); }
  ~OwnWork() { standin_leave(); }
};

// A transfer may also fail after it was queued.
hailo_status outcome() {
  return standin_fails("transfer") ? HAILO_INTERNAL_FAILURE : HAILO_SUCCESS;
}

std::vector<hailo_vstream_info_t> vstream_infos(const standin::Network& network, bool is_output) {
  std::vector<hailo_vstream_info_t> infos;
  for (const Port& port : network.ports) {
    if (port.is_output != is_output) continue;
    infos.push_back({{}, port.shape, port.default_format(), port.quant});
    port.name.copy(infos.back().name, sizeof infos.back().name - 1);
    if (port.is_per_channel) infos.back().quant_info = {};
  }
  return infos;
}

hailort::Expected<hailort::InferModel::InferStream> model_stream(hailort::InferModel& model,
                                                                 const std::string& name,
                                                                 bool is_output) {
  MAY_FAIL(is_output ? "InferModel::output" : "InferModel::input");
  const auto found = model.hef.network->find(name, is_output);
  if (!found) return HAILO_NOT_FOUND;
  return {{&model.hef.network->ports[*found], &model.formats[*found]}};
}

using Bindings = hailort::ConfiguredInferModel::Bindings;

hailort::Expected<Bindings::InferStream> bound_stream(Bindings& bindings, const std::string& name,
                                                      bool is_output) {
  MAY_FAIL(is_output ? "Bindings::output" : "Bindings::input");
  const auto found = bindings.network->find(name, is_output);
  if (!found) return HAILO_NOT_FOUND;
  return Bindings::InferStream{&bindings.views[*found]};
}

size_t reported(size_t frame_size) { return frame_size + (has_quirk("longer_frames") ? 8 : 0); }

}  // namespace

const char* hailo_get_status_message(hailo_status status) {
#define NAMED(name) \
  case name: return #name
  switch (status) {
    NAMED(HAILO_TIMEOUT);
    NAMED(HAILO_INTERNAL_FAILURE);
    NAMED(HAILO_OPEN_FILE_FAILURE);
    NAMED(HAILO_INVALID_HEF);
    NAMED(HAILO_DRIVER_NOT_INSTALLED);
    NAMED(HAILO_OUT_OF_PHYSICAL_DEVICES);
    default: return nullptr;
  }
}

hailo_status hailo_init_vdevice_params(hailo_vdevice_params_t* params) {
  MAY_FAIL("hailo_init_vdevice_params");
  *params = {1, nullptr, "UNIQUE"};
  return HAILO_SUCCESS;
}

namespace hailort {

Expected<Hef> Hef::create(const std::string& path) {
  MAY_FAIL("Hef::create");
  std::ifstream file(path);
  if (!file) return HAILO_OPEN_FILE_FAILURE;
  Hef hef{standin::Network::parse(file)};
  if (!hef.network) return HAILO_INVALID_HEF;
  return hef;
}

std::vector<std::string> Hef::get_network_groups_names() const { return {network->name}; }

Expected<std::vector<hailo_stream_info_t>> Hef::get_all_stream_infos() const {
  MAY_FAIL("get_all_stream_infos");
  std::vector<hailo_stream_info_t> infos;
  for (const Port& port : network->ports) {
    const standin::Form& form = port.device;
    infos.push_back(
        {{}, port.shape, form.extents, uint32_t(form.bytes), form.format, port.is_multiplexed});
    (port.is_multiplexed ? "mux" : port.name).copy(infos.back().name, sizeof infos.back().name - 1);
  }
  return infos;
}

Expected<std::vector<hailo_vstream_info_t>> Hef::get_input_vstream_infos() const {
  MAY_FAIL("get_input_vstream_infos");
  return vstream_infos(*network, false);
}

Expected<std::vector<hailo_vstream_info_t>> Hef::get_output_vstream_infos() const {
  MAY_FAIL("get_output_vstream_infos");
  return vstream_infos(*network, true);
}

Expected<std::vector<std::string>> Hef::get_original_names_from_vstream_name(
    const std::string& name) const {
  MAY_FAIL("get_original_names_from_vstream_name");
  for (const Port& port : network->ports) {
    if (port.name == name) return std::vector<std::string>{"a_fused_node", port.original};
  }
  return HAILO_NOT_FOUND;
}

AsyncInferJob::~AsyncInferJob() {
  if (session_) session_->drain();
}

hailo_status Bindings::InferStream::set_buffer(MemoryView buffer) {
  MAY_FAIL("set_buffer");
  *view = buffer;
  return HAILO_SUCCESS;
}

Expected<Bindings::InferStream> Bindings::input(const std::string& name) {
  return bound_stream(*this, name, false);
}

Expected<Bindings::InferStream> Bindings::output(const std::string& name) {
  return bound_stream(*this, name, true);
}

Expected<Bindings> ConfiguredInferModel::create_bindings() {
  MAY_FAIL("create_bindings");
  return Bindings{session->network.get(), std::vector<MemoryView>(session->forms.size())};
}

hailo_status ConfiguredInferModel::wait_for_async_ready(std::chrono::milliseconds timeout) {
  MAY_FAIL("wait_for_async_ready");
  for (size_t port = 0; port < session->forms.size(); ++port) {
    if (const hailo_status status = session->wait_for_room(port, timeout)) return status;
  }
  return HAILO_SUCCESS;
}

Expected<AsyncInferJob> ConfiguredInferModel::run_async(const Bindings& bindings,
                                                        Callback callback) {
  MAY_FAIL("run_async");
  const OwnWork own;
  if (has_quirk("throws")) throw std::runtime_error("thrown by HailoRT");
  require(bindings.network == session->network.get(), "bindings belong to their model");
  for (size_t port = 0; port < bindings.views.size(); ++port) {
    standin::Transfer transfer{bindings.views[port], {}, HAILO_SUCCESS};
    if (port + 1 == bindings.views.size()) {
      transfer = {transfer.frame, std::exchange(callback, {}), outcome()};
    }
    if (const hailo_status status = session->enqueue(port, std::move(transfer))) {
      session->shut_down();
      return status;
    }
  }
  return AsyncInferJob(session.get());
}

hailo_status ConfiguredInferModel::shutdown() {
  // By remote calls, HailoRT 5 does not wait for the callbacks. A test says when they come.
  const char* delay = std::getenv("HAILO_CALLS_BACK_AFTER_MS");
  if (delay) {
    session->shut_down_after(std::chrono::milliseconds(std::atoi(delay)));
  } else {
    session->shut_down();
  }
  return HAILO_SUCCESS;
}

size_t InferModel::InferStream::get_frame_size() const {
  return reported(port->on_host(*format).bytes);
}

Expected<InferModel::InferStream> InferModel::input(const std::string& name) {
  return model_stream(*this, name, false);
}

Expected<InferModel::InferStream> InferModel::output(const std::string& name) {
  return model_stream(*this, name, true);
}

Expected<ConfiguredInferModel> InferModel::configure() {
  MAY_FAIL("InferModel::configure");
  if (!chip->admit_network()) return HAILO_INVALID_OPERATION;
  std::vector<standin::Form> forms;
  std::vector<size_t> copied;
  for (const Port& port : hef.network->ports) {
    const hailo_format_t format = formats[forms.size()];
    require(port.accepts(format.order), "HailoRT can convert between the two orders");
    require(format.type == HAILO_FORMAT_TYPE_FLOAT32 || (port.bits == 8 && !port.is_per_channel),
            "only floats can stand for a 16-bit or per-channel stream");
    forms.push_back(port.on_host(format));
    copied.push_back(port.is_transformed(format) ? forms.back().bytes : 0);
  }
  auto session = std::make_shared<standin::Session>(*chip, hef.network, forms, batch_size);
  session->copied_bytes = copied;
  return ConfiguredInferModel{session};
}

size_t RawStream::get_frame_size() const { return reported(session->forms[port].bytes); }

hailo_status RawStream::wait_for_async_ready(size_t size, std::chrono::milliseconds timeout) {
  MAY_FAIL("wait_for_async_ready");
  return size == get_frame_size() ? session->wait_for_room(port, timeout) : HAILO_INVALID_OPERATION;
}

hailo_status InputStream::write_async(const MemoryView& buffer, const Callback& callback) {
  MAY_FAIL("write_async");
  const OwnWork own;
  return session->enqueue(port, {buffer, callback, outcome()});
}

hailo_status OutputStream::read_async(MemoryView buffer, const Callback& callback) {
  MAY_FAIL("read_async");
  const OwnWork own;
  return session->enqueue(port, {buffer, callback, outcome()});
}

ExpectedRef<InputStream> ConfiguredNetworkGroup::get_input_stream_by_name(const std::string& name) {
  MAY_FAIL("get_input_stream_by_name");
  if (inputs.count(name) == 0) return HAILO_NOT_FOUND;
  return std::ref(inputs.at(name));
}

ExpectedRef<OutputStream> ConfiguredNetworkGroup::get_output_stream_by_name(
    const std::string& name) {
  MAY_FAIL("get_output_stream_by_name");
  if (outputs.count(name) == 0) return HAILO_NOT_FOUND;
  return std::ref(outputs.at(name));
}

hailo_status ConfiguredNetworkGroup::shutdown() {
  session->shut_down();
  return HAILO_SUCCESS;
}

Expected<std::unique_ptr<VDevice>> VDevice::create(const hailo_vdevice_params_t& params) {
  MAY_FAIL("VDevice::create");
  if (has_quirk("no_driver")) return HAILO_DRIVER_NOT_INSTALLED;
  require(params.device_count == 1, "a VDevice has one device");
  auto chip =
      standin::Chip::acquire(params.group_id, params.device_ids ? params.device_ids->id : nullptr);
  if (chip.status() != HAILO_SUCCESS) return chip.status();
  return std::make_unique<VDevice>(VDevice{chip.release()});
}

Expected<std::shared_ptr<InferModel>> VDevice::create_infer_model(const std::string& path) {
  MAY_FAIL("create_infer_model");
  std::ifstream file(path);
  const Hef hef{standin::Network::parse(file)};
  if (!hef.network) return HAILO_INVALID_HEF;
  auto model = std::make_shared<InferModel>(InferModel{chip.get(), hef, {}, 0});
  for (const Port& port : hef.network->ports) model->formats.push_back(port.default_format());
  return model;
}

Expected<hailo_stream_interface_t> VDevice::get_default_streams_interface() const {
  MAY_FAIL("get_default_streams_interface");
  if (has_quirk("remote")) return HAILO_NOT_IMPLEMENTED;
  return HAILO_STREAM_INTERFACE_PCIE;
}

Expected<NetworkGroupsParamsMap> VDevice::create_configure_params(Hef& hef) const {
  MAY_FAIL("create_configure_params");
  if (has_quirk("remote")) return HAILO_NOT_IMPLEMENTED;
  ConfigureNetworkParams params;
  for (const Port& port : hef.network->ports) params.stream_params_by_name[port.name] = {};
  params.network_params_by_name[hef.network->name] = {};
  return NetworkGroupsParamsMap{{hef.network->name, params}};
}

Expected<std::vector<std::shared_ptr<ConfiguredNetworkGroup>>> VDevice::configure(
    Hef& hef, const NetworkGroupsParamsMap& params) {
  MAY_FAIL("VDevice::configure");
  if (!chip->admit_network()) return HAILO_INVALID_OPERATION;
  const ConfigureNetworkParams& own = params.at(hef.network->name);
  const std::vector<Port>& ports = hef.network->ports;
  std::vector<standin::Form> forms;
  for (const Port& port : ports) {
    require(own.stream_params_by_name.at(port.name).flags == HAILO_STREAM_FLAGS_ASYNC,
            "raw streams are configured as asynchronous");
    require(port.bits == 8 && !port.is_multiplexed, "raw streams are plain bytes");
    forms.push_back(port.device);
  }
  auto group = std::make_shared<ConfiguredNetworkGroup>();
  group->session = std::make_shared<standin::Session>(
      *chip, hef.network, forms, own.network_params_by_name.at(hef.network->name).batch_size);
  for (size_t i = 0; i < ports.size(); ++i) {
    const RawStream stream{group->session.get(), i};
    if (ports[i].is_output) {
      group->outputs[ports[i].name] = {stream};
    } else {
      group->inputs[ports[i].name] = {stream};
    }
  }
  return std::vector{group};
}

hailo_status VDevice::dma_map(void* address, size_t size, hailo_dma_buffer_direction_t direction) {
  MAY_FAIL("dma_map");
  chip->map(static_cast<uint8_t*>(address), size, direction);
  return HAILO_SUCCESS;
}

hailo_status VDevice::dma_unmap(void* address, size_t size,
                                hailo_dma_buffer_direction_t direction) {
  chip->unmap(static_cast<uint8_t*>(address), size, direction);
  return HAILO_SUCCESS;
}

}  // namespace hailort

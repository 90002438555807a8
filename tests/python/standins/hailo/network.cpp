#include "network.h"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <istream>

namespace standin {
namespace {

using Shape = hailo_3d_image_shape_t;

size_t count(const Shape& shape) { return size_t{shape.height} * shape.width * shape.features; }

size_t offset(const Form& form, size_t h, size_t w, size_t c) {
  const size_t width = form.extents.width, channels = form.extents.features;
  switch (form.format.order) {
    case HAILO_FORMAT_ORDER_NHCW: return (h * channels + c) * width + w;
    case HAILO_FORMAT_ORDER_F8CR: return h * width * channels + c / 8 * 8 * width + 8 * w + c % 8;
    case HAILO_FORMAT_ORDER_RGB888: return (h * width + w) * 4 + 2 - c;
    default: return (h * width + w) * channels + c;
  }
}

// Visits each element's place in a frame, its place in CHW, and its channel's scale.
template <typename Visit>
void each_element(const Port& port, const Form& form, Visit visit) {
  size_t index = 0;
  for (size_t c = 0; c < port.shape.features; ++c) {
    const float scale = port.quant.qp_scale * (port.is_per_channel && c % 2 == 1 ? 2 : 1);
    for (size_t h = 0; h < port.shape.height; ++h) {
      for (size_t w = 0; w < port.shape.width; ++w) visit(offset(form, h, w, c), index++, scale);
    }
  }
}

float quantized(const Port& port, float x, float scale) {
  const hailo_quant_info_t& quant = port.quant;
  const bool is_identity = scale == 1 && quant.qp_zp == 0;
  if (!port.is_output && !is_identity) x = std::clamp(x, quant.limvals_min, quant.limvals_max);
  return std::clamp(std::nearbyint(x / scale + quant.qp_zp), 0.0f, (1 << port.bits) - 1.0f);
}

float rounded(const Port& port, float x, float scale) {
  return port.bits == 0 ? x : (quantized(port, x, scale) - port.quant.qp_zp) * scale;
}

Port parse_port(std::istream& text) {
  Port port{};
  Form& device = port.device;
  int order = 0, flags = 0;
  size_t script_bytes = 0;
  text >> port.name >> port.original >> port.is_output >> port.position >> port.bits >>
      port.is_per_channel >> port.is_multiplexed >> order >> flags >> device.bytes;
  for (Shape* shape : {&port.shape, &device.extents}) {
    text >> shape->height >> shape->width >> shape->features;
  }
  text >> port.quant.qp_scale >> port.quant.qp_zp >> port.quant.limvals_min >>
      port.quant.limvals_max >> script_bytes;
  for (int byte = 0; port.script.size() < script_bytes && text >> byte;) {
    port.script.push_back(static_cast<uint8_t>(byte));
  }
  device.format = {port.bits == 8 ? HAILO_FORMAT_TYPE_UINT8 : HAILO_FORMAT_TYPE_UINT16,
                   static_cast<hailo_format_order_t>(order),
                   static_cast<hailo_format_flags_t>(flags)};
  port.values.resize(count(port.shape));
  return port;
}

}  // namespace

hailo_format_t Port::default_format() const {
  hailo_format_t format = device.format;
  if (format.order == HAILO_FORMAT_ORDER_NHCW || format.order == HAILO_FORMAT_ORDER_RGB888) {
    format.order = HAILO_FORMAT_ORDER_NHWC;
  }
  return format;
}

Form Port::on_host(hailo_format_t format) const {
  // On the host, this order is only another name.
  if (format.order == HAILO_FORMAT_ORDER_F8CR) format.order = HAILO_FORMAT_ORDER_NHWC;
  const size_t element = format.type == HAILO_FORMAT_TYPE_FLOAT32 ? 4 : size_t(format.type);
  return {format, shape, count(shape) * element};
}

bool Port::accepts(hailo_format_order_t order) const {
  const hailo_format_order_t own = device.format.order;
  if (order == HAILO_FORMAT_ORDER_NHWC) return own != HAILO_FORMAT_ORDER_NC;
  if (order == HAILO_FORMAT_ORDER_NHCW && is_output && device.extents.width != shape.width) {
    return false;
  }
  return order == own && own != HAILO_FORMAT_ORDER_RGB888;
}

bool Port::is_transformed(hailo_format_t format) const {
  const hailo_format_order_t own = device.format.order;
  const bool is_one_plane = shape.features == 1 && own == HAILO_FORMAT_ORDER_NHCW;
  return is_multiplexed || format.type != device.format.type ||
         count(shape) != count(device.extents) || count(shape) % 8 != 0 ||
         (format.order != own && !is_one_plane) ||
         (own == HAILO_FORMAT_ORDER_F8CR && shape.features > 8);
}

void Port::read(const Form& form, const uint8_t* frame) {
  require(script.empty() || std::equal(script.begin(), script.end(), frame, frame + form.bytes),
          "an input holds the bytes that the test expects");
  if (form.format.type == HAILO_FORMAT_TYPE_FLOAT32) {
    each_element(*this, form, [&](size_t at, size_t index, float scale) {
      values[index] = rounded(*this, reinterpret_cast<const float*>(frame)[at], scale);
    });
    return;
  }
  size_t nonzero = 0;
  each_element(*this, form, [&](size_t at, size_t index, float scale) {
    values[index] = (frame[at] - quant.qp_zp) * scale;
    nonzero += frame[at] != 0;
  });
  require(nonzero + size_t(std::count(frame, frame + form.bytes, 0)) == form.bytes,
          "an input's padding is zero");
}

void Port::write(const Form& form, uint8_t* frame) const {
  if (!script.empty()) {
    require(script.size() == form.bytes, "a scripted output is in the device's layout");
    std::copy(script.begin(), script.end(), frame);
    return;
  }
  each_element(*this, form, [&](size_t at, size_t index, float scale) {
    if (form.format.type == HAILO_FORMAT_TYPE_FLOAT32) {
      reinterpret_cast<float*>(frame)[at] = rounded(*this, values[index], scale);
    } else {
      frame[at] = static_cast<uint8_t>(quantized(*this, values[index], scale));
    }
  });
}

std::shared_ptr<Network> Network::parse(std::istream& text) {
  auto network = std::make_shared<Network>();
  std::string magic, library;
  size_t ports = 0;
  text >> magic >> network->name >> std::quoted(library) >> ports;
  if (magic != "stand-in") return nullptr;
  while (text && network->ports.size() < ports) network->ports.push_back(parse_port(text));
  if (!text) return nullptr;
  for (Port& port : network->ports) {
    std::vector<void*>& list = port.is_output ? network->outputs : network->inputs;
    list.resize(std::max(list.size(), port.position + 1));
    list[port.position] = port.values.data();
  }
  network->subgraph = compiled_subgraph_open(library.c_str());
  return network;
}

std::optional<size_t> Network::find(const std::string& port, bool is_output) const {
  for (size_t i = 0; i < ports.size(); ++i) {
    if (ports[i].name == port && ports[i].is_output == is_output) return i;
  }
  return std::nullopt;
}

void Network::compute() {
  require(subgraph.run(inputs.data(), outputs.data()) == 0, "the subgraph runs");
}

}  // namespace standin

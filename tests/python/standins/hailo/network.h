// The stand-in's HEF, which hailo_sdk_client.py writes, and its arithmetic.
#pragma once

#include <hailo/hailort.hpp>
#include <iosfwd>

#include "compiled_subgraph.h"

namespace standin {

// How a frame lies in the caller's memory.
struct Form {
  hailo_format_t format;
  hailo_3d_image_shape_t extents;
  size_t bytes;
};

struct Port {
  std::string name, original;
  bool is_output, is_per_channel, is_multiplexed;
  size_t position;  // Among the subgraph's inputs, or its outputs.
  int bits;         // 0 stands for a stream so fine that nothing is rounded.
  hailo_3d_image_shape_t shape;
  Form device;
  hailo_quant_info_t quant;
  std::vector<uint8_t> script;  // If any: what an input must receive, or an output gives.
  std::vector<float> values;    // CHW.

  hailo_format_t default_format() const;
  Form on_host(hailo_format_t format) const;
  bool accepts(hailo_format_order_t order) const;
  bool is_transformed(hailo_format_t format) const;

  void read(const Form& form, const uint8_t* frame);
  void write(const Form& form, uint8_t* frame) const;
};

struct Network {
  // Null if the text is not a HEF.
  static std::shared_ptr<Network> parse(std::istream& text);
  ~Network() { compiled_subgraph_close(subgraph); }
  std::optional<size_t> find(const std::string& port, bool is_output) const;
  void compute();

  std::string name;
  std::vector<Port> ports;
  compiled_subgraph subgraph{};
  std::vector<void*> inputs, outputs;
};

}  // namespace standin

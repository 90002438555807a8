// A stand-in's bmodel is text, from tpu_mlir.py:
//
//   CHIP NETWORK ADDR_MODE "LIBRARY" INPUTS OUTPUTS
//   TYPE SCALE ZERO_POINT RANK EXTENT...     (for each input, then each output)
#include <algorithm>
#include <fstream>
#include <iomanip>
#include <map>
#include <numeric>
#include <stdexcept>

#include "bmruntime_interface.h"
#include "compiled_subgraph.h"
#include "device.h"

using namespace sophon;

namespace {

// Inputs come first in each list.
struct Network {
  std::vector<bm_data_type_t> types;
  std::vector<float> scales;
  std::vector<int> zero_points;
  std::vector<bm_shape_t> shapes;
  std::vector<bm_device_mem_t> memories;
  bm_device_mem_t own_memory;
  compiled_subgraph code;
  bm_stage_info_t stage;
  bm_net_info_t info;

  size_t elements(int port) const {
    const bm_shape_t& shape = shapes[port];
    return std::accumulate(shape.dims, shape.dims + shape.num_dims, size_t{1}, std::multiplies());
  }
  unsigned bytes(int port) const { return elements(port) * (types[port] == BM_FLOAT32 ? 4 : 1); }
  Element element(int port) const {
    if (types[port] == BM_FLOAT32) return Element::Float32;
    return types[port] == BM_INT8 ? Element::Int8 : Element::UInt8;
  }
};

struct Runtime {
  bm_handle_t handle;
  std::map<std::string, Network> networks;
};

bool fails(const char* call) {
  if (!standin_fails(call)) return false;
  if (!setting("SOPHON_THROWS").empty()) throw std::runtime_error("an assertion failed");
  return true;
}

void read_port(std::istream& file, Network& network) {
  int type = 0;
  bm_shape_t& shape = network.shapes.emplace_back();
  file >> type >> network.scales.emplace_back() >> network.zero_points.emplace_back() >>
      shape.num_dims;
  for (int axis = 0; axis < shape.num_dims; ++axis) file >> shape.dims[axis];
  network.types.push_back(static_cast<bm_data_type_t>(type));
}

// As in tpu-mlir, each tensor starts a page. Outside io_alone the addresses are not the caller's
// to use, so they lead nowhere.
void place_ports(bm_handle_t handle, Network& network) {
  unsigned end = 0;
  for (size_t port = 0; port < network.types.size(); ++port) {
    network.memories.push_back(bm_mem_from_device(end, network.bytes(port)));
    end += (network.bytes(port) + 4095) / 4096 * 4096;
  }
  network.own_memory = allocate(handle, 7, end);
  const uint64_t base = network.info.addr_mode == 1 ? network.own_memory.standin_address : 4096;
  for (bm_device_mem_t& memory : network.memories) memory.standin_address += base;
}

void describe(Network& network) {
  bm_net_info_t& info = network.info;
  const auto split = [&](auto& list, auto*& inputs, auto*& outputs) {
    inputs = list.data();
    outputs = inputs + info.input_num;
  };
  split(network.types, info.input_dtypes, info.output_dtypes);
  split(network.scales, info.input_scales, info.output_scales);
  split(network.zero_points, info.input_zero_point, info.output_zero_point);
  split(network.shapes, network.stage.input_shapes, network.stage.output_shapes);
  split(network.memories, network.stage.input_mems, network.stage.output_mems);
  info.stage_num = 1;
  info.stages = &network.stage;
}

// An input's scale multiplies the real number, and an output's the stored one.
void compute(const Network& network, const std::vector<bm_device_mem_t>& memories) {
  const int inputs = network.info.input_num, ports = static_cast<int>(memories.size());
  std::vector<std::vector<float>> values;
  std::vector<void*> pointers;
  for (int port = 0; port < ports; ++port) {
    pointers.push_back(values.emplace_back(network.elements(port)).data());
  }
  for (int port = 0; port < inputs; ++port) {
    const uint8_t* const bytes = device_bytes(memories[port]);
    for (size_t at = 0; at < values[port].size(); ++at) {
      const float stored = load(bytes, network.element(port), at);
      values[port][at] = (stored - network.zero_points[port]) / network.scales[port];
    }
  }
  standin_require(network.code.run(pointers.data(), pointers.data() + inputs) == 0, "it runs");
  for (int port = inputs; port < ports; ++port) {
    uint8_t* const bytes = device_bytes(memories[port]);
    for (size_t at = 0; at < values[port].size(); ++at) {
      const float stored = values[port][at] / network.scales[port] + network.zero_points[port];
      store(bytes, network.element(port), at, stored);
    }
  }
}

void check_tensor(const Network& network, int port, const bm_tensor_t& tensor) {
  const bm_shape_t &shape = network.shapes[port], &given = tensor.shape;
  standin_require(tensor.dtype == network.types[port], "a tensor has the network's type");
  standin_require(
      std::equal(shape.dims, shape.dims + shape.num_dims, given.dims, given.dims + given.num_dims),
      "a tensor has a stage's shape");
  standin_require(tensor.device_mem.standin_bytes >= network.bytes(port), "a tensor's memory fits");
  standin_require(tensor.device_mem.standin_address % 64 == 0, "a tensor starts a cache line");
}

}  // namespace

void* bmrt_create(bm_handle_t handle) {
  if (fails(__func__)) return nullptr;
  hold(handle);
  return new Runtime{handle, {}};
}

void bmrt_destroy(void* opaque) {
  Runtime* const runtime = static_cast<Runtime*>(opaque);
  for (const auto& [name, network] : runtime->networks) {
    bm_free_device(runtime->handle, network.own_memory);
    compiled_subgraph_close(network.code);
  }
  let_go(runtime->handle);
  delete runtime;
}

bool bmrt_load_bmodel(void* opaque, const char* path) {
  Runtime& runtime = *static_cast<Runtime*>(opaque);
  if (fails(__func__)) return false;
  std::ifstream file(path);
  std::string chip, name, library;
  Network network{};
  bm_net_info_t& info = network.info;
  file >> chip >> name >> info.addr_mode >> std::quoted(library) >> info.input_num >>
      info.output_num;
  for (int port = 0; file && port < info.input_num + info.output_num; ++port) {
    read_port(file, network);
  }
  if (!file || chip != setting("SOPHON_CHIP") || runtime.networks.count(name)) return false;
  network.code = compiled_subgraph_open(library.c_str());
  place_ports(runtime.handle, network);
  describe(runtime.networks[name] = network);
  return true;
}

const bm_net_info_t* bmrt_get_network_info(void* opaque, const char* name) {
  const auto& networks = static_cast<Runtime*>(opaque)->networks;
  return fails(__func__) || !networks.count(name) ? nullptr : &networks.at(name).info;
}

bool bmrt_launch_tensor_ex(void* opaque, const char* name, const bm_tensor_t inputs[],
                           int input_count, bm_tensor_t outputs[], int output_count, bool user_mem,
                           bool) {
  Inside inside;
  const Runtime& runtime = *static_cast<Runtime*>(opaque);
  if (fails(__func__) || !runtime.networks.count(name)) return false;
  const Network& network = runtime.networks.at(name);
  standin_require(input_count == network.info.input_num && output_count == network.info.output_num,
                  "a launch has a tensor for each port");
  standin_require(user_mem, "a launch is given its outputs, or else it allocates them");
  std::vector<bm_device_mem_t> memories;
  for (int port = 0; port < input_count + output_count; ++port) {
    const bm_tensor_t& tensor = port < input_count ? inputs[port] : outputs[port - input_count];
    check_tensor(network, port, tensor);
    const uint64_t address = tensor.device_mem.standin_address;
    if (address != network.memories[port].standin_address) standin_copied(network.bytes(port));
    memories.push_back(bm_mem_from_device(address, network.bytes(port)));
  }
  enqueue(runtime.handle, memories, [&network, memories] { compute(network, memories); });
  return true;
}

// Compiles and runs a small layer. Given a folder, it also writes the layer there as C.
#include <plait/plait.h>

#include <array>
#include <cstring>
#include <iostream>
#include <vector>

namespace {

using plait::DType;
using plait::Tensor;
namespace ops = plait::ops;

plait::Graph make_layer() {
  const std::array<float, 6> values{0.5F, -1, 0.25F, 2, -0.75F, 1};
  const plait::Array weights = plait::Array::allocate(DType::Float32, {3, 2});
  std::memcpy(weights.data.get(), values.data(), sizeof values);

  const Tensor x = plait::placeholder("x", DType::Float32, {2, 3});
  const Tensor hidden = ops::relu(ops::matmul(x, plait::constant("w", weights)));
  // An operator of your own is an expression for one element.
  const Tensor scaled = plait::compute("scaled", {2, 2}, [&](const std::vector<plait::Index>& i) {
    return plait::read(hidden, {i[0], i[1]}) * plait::literal(DType::Float32, 0.5);
  });
  return {.inputs = {x}, .outputs = {{"y", ops::softmax(scaled, -1)}}};
}

}  // namespace

int main(int argc, char** argv) try {
  const plait::Graph graph = make_layer();
  const plait::Module module = plait::compile(graph);

  const std::array<float, 6> x{1, 2, 3, 4, -5, -6};
  std::array<float, 4> y{};
  module.run(std::array<const void*, 1>{x.data()}, std::array<void*, 1>{y.data()});
  for (const float value : y) std::cout << value << '\n';

  if (argc > 1) {
    const plait::Options portable{.target = plait::Target::C, .cpu = "generic", .threads = 1};
    plait::emit(graph, portable, argv[1], "net");
  }
} catch (const plait::Error& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}

// Adds in float64 where so many updates may meet in one element that float32 would lose some.
//
//   y = x, then y[at[i]] += u[i]
//   =>  w = float64(x), then w[at[i]] += float64(u[i]);  y = float32(w)
#include <algorithm>

#include "plait/ir/accuracy.h"
#include "plait/passes/graph.h"

namespace plait {
namespace {

// Updates that differ along an axis that is itself a subscript cannot meet.
int64_t most_in_one_element(const Tensor& update) {
  std::vector<Var> free = update->axes;
  std::erase_if(free, [&](const Var& axis) {
    return std::ranges::count(update->destination, Index(axis)) > 0;
  });
  return element_count(extents_of(free));
}

Tensor converted(const Tensor& tensor, DType type, const Tensor& update) {
  return compute(update->name, tensor->dims,
                 [&](const std::vector<Index>& at) { return cast(type, read(tensor, at)); },
                 {"cast"});
}

}  // namespace

Graph widen_scatters(const Graph& graph) {
  return rewrite(graph, [](const Tensor& tensor, const Tensor&) {
    if (tensor->combine != Op::Add || tensor->dtype != DType::Float32 ||
        most_in_one_element(tensor) <= kMaxFloat32Additions) {
      return tensor;
    }
    TensorNode wide = *tensor;
    wide.base = converted(tensor->base, DType::Float64, tensor);
    wide.body = cast(DType::Float64, tensor->body);
    return converted(make_tensor(std::move(wide)), DType::Float32, tensor);
  });
}

}  // namespace plait

#include "plait/driver/weights.h"

#include <malloc.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "plait/driver/evaluate.h"
#include "plait/ir/rewrite.h"
#include "plait/runtime/pages.h"

namespace plait {
namespace {

/// Saved modules hold this name.
constexpr const char* kUnpack = "unpack";
constexpr int64_t kHashedBytes = 4096;
constexpr int64_t kBytesBetweenReleases = int64_t{32} << 20;

std::pair<int64_t, size_t> key_of(const Array& weights) {
  const std::string_view start(reinterpret_cast<const char*>(weights.data.get()),
                               std::min(weights.bytes(), kHashedBytes));
  return {weights.bytes(), std::hash<std::string_view>()(start)};
}

/// For each constant in the order of first use, every reference to it.
std::vector<std::vector<Buffer*>> find_uses(Program& program, std::vector<Packing>& packings) {
  std::vector<std::vector<Buffer*>> uses;
  std::unordered_map<Buffer, size_t> positions;
  for (Call& call : program.calls) {
    for (auto& [buffer, offset] : call.arguments) {
      if (buffer->space != Space::Constant) continue;
      const auto [position, is_new] = positions.try_emplace(buffer, uses.size());
      if (is_new) uses.emplace_back();
      uses[position->second].push_back(&buffer);
    }
  }
  for (Packing& packing : packings) uses[positions.at(packing.packed)].push_back(&packing.packed);
  return uses;
}

/// The last reference to the old bytes frees them.
void move_to(const std::vector<Buffer*>& uses, std::shared_ptr<std::byte> bytes) {
  const Buffer old = *uses[0];
  const Buffer moved = constant_buffer(old->name, {old->dtype, old->data.shape, std::move(bytes)});
  for (Buffer* use : uses) *use = moved;
}

}  // namespace

std::shared_ptr<std::byte> WeightStore::find(const Array& weights) {
  const std::scoped_lock lock(mutex_);
  for (auto [entry, end] = held_.equal_range(key_of(weights)); entry != end;) {
    std::shared_ptr<std::byte> bytes = entry->second.lock();
    if (bytes && std::memcmp(bytes.get(), weights.data.get(), weights.bytes()) == 0) return bytes;
    entry = bytes ? std::next(entry) : held_.erase(entry);
  }
  return nullptr;
}

void WeightStore::add(const Array& weights) {
  const std::scoped_lock lock(mutex_);
  held_.emplace(key_of(weights), weights.data);
}

std::vector<Packing> locate_weights(const Program& program, std::vector<Packing> packings) {
  std::unordered_set<Buffer> used;
  std::vector<Packing> located;
  for (const Call& call : program.calls) {
    for (const auto& [buffer, offset] : call.arguments) {
      if (buffer->space != Space::Constant || !used.insert(buffer).second) continue;
      const Var element("element", buffer->size);
      located.push_back({buffer->data.data, buffer, element, element});
    }
  }
  for (Packing& packing : packings) {
    if (used.contains(packing.packed)) located.push_back(std::move(packing));
  }
  return located;
}

void gather_weights(Program& program, std::vector<Packing>& packings, WeightStore* store) {
  // By type, and then in the order of use: a hint past the end of one layer's weights, or of their
  // scales, fetches the next layer's.
  std::multimap<DType, std::vector<Buffer*>> own;
  int64_t bytes = 0;
  for (std::vector<Buffer*>& uses : find_uses(program, packings)) {
    if (std::shared_ptr<std::byte> same =
            store != nullptr ? store->find((*uses[0])->data) : nullptr) {
      move_to(uses, std::move(same));
      continue;
    }
    bytes += round_up((*uses[0])->bytes(), kAlignment);
    const DType dtype = (*uses[0])->dtype;
    own.emplace(dtype, std::move(uses));
  }
  // Its pages cost nothing until they are written, so it grows as the old copies are freed.
  const std::shared_ptr<std::byte> block = runtime::allocate_pages(bytes);
  int64_t offset = 0, released = 0;
  for (const auto& [dtype, uses] : own) {
    const Buffer& buffer = *uses[0];
    std::copy_n(buffer->data.data.get(), buffer->bytes(), block.get() + offset);
    move_to(uses, {block, block.get() + offset});
    if (store != nullptr) store->add(buffer->data);
    offset += round_up(buffer->bytes(), kAlignment);
    if (offset - released < kBytesBetweenReleases) continue;
    release_freed_memory();
    released = offset;
  }
}

namespace {

Graph with_views(const Graph& graph, std::span<const Packing> packings) {
  std::unordered_map<const std::byte*, const Packing*> by_original;
  for (const Packing& packing : packings)
    by_original.emplace(packing.original.lock().get(), &packing);
  return rewrite(graph, [&](const Tensor& tensor, const Tensor&) {
    const auto found = by_original.find(tensor->data.data.get());
    if (tensor->kind != TensorKind::Constant || found == by_original.end()) return tensor;
    const auto& [original, packed, element, offset] = *found->second;
    if (packed->dtype != tensor->dtype || element.extent() != tensor->size()) return tensor;
    TensorNode node = *tensor;
    if (offset == element && packed->size == tensor->size()) {
      node.data.data = packed->data.data;
      return make_tensor(std::move(node));
    }
    const Tensor flat =
        constant(tensor->name + ".packed", {packed->dtype, {packed->size}, packed->data.data});
    const std::vector<Var> axes = make_axes(tensor->shape);
    const Index position =
        substitute(offset, {{element, flatten(as_indices(axes), tensor->shape)}});
    node = *compute(tensor->name, axes, read(flat, {position}), {kUnpack});
    node.quantization = tensor->quantization;
    return make_tensor(std::move(node));
  });
}

Graph without_views(const Graph& graph) {
  Graph views;
  for (const Tensor& tensor : topological_order(graph)) {
    if (tensor->tag.op == kUnpack)
      views.outputs.push_back({std::to_string(views.outputs.size()), tensor});
  }
  const std::vector<Array> values = evaluate_constants(views);
  auto next = values.begin();
  return rewrite(graph, [&](const Tensor& tensor, const Tensor&) {
    if (tensor->tag.op != kUnpack) return tensor;
    TensorNode node = *constant(tensor->name, *next++);
    node.quantization = tensor->quantization;
    return make_tensor(std::move(node));
  });
}

}  // namespace

Graph view_packed_weights(const Graph& graph, std::span<const Packing> packings) {
  return rewrite_with_sources(graph, [&](const Graph& all) { return with_views(all, packings); });
}

Graph unpack_weights(const Graph& graph) { return rewrite_with_sources(graph, without_views); }

void release_freed_memory() { malloc_trim(0); }

}  // namespace plait

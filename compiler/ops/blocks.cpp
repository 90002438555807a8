// Each is a transpose between two reshapes, which any runtime can take.
#include "plait/ops/blocks.h"

#include "support.h"

namespace plait::ops {
namespace {

/// The parts that an image's axes are cut into. A spelling lists them, with a space between axes.
struct Parts {
  Index extent_of(char part) const { return extents[std::string_view("nchwyx").find(part)]; }

  Dims merged(std::string_view spelling) const {
    Dims shape{1};
    for (const char part : spelling) {
      if (part == ' ') {
        shape.push_back(1);
      } else {
        shape.back() = shape.back() * extent_of(part);
      }
    }
    return shape;
  }

  Tensor rearrange(const Tensor& x, std::string from, std::string_view to) const {
    std::erase(from, ' ');
    Dims split;
    std::vector<int64_t> order;
    for (const char part : from) split.push_back(extent_of(part));
    for (const char part : to) {
      if (part != ' ') order.push_back(static_cast<int64_t>(from.find(part)));
    }
    return reshape(transpose(reshape(x, split), order), merged(to));
  }

  /// The batch, the channels, the rows and columns of blocks, and the rows and columns of one.
  std::array<Index, 6> extents;
};

bool has_channels_first(const BlockOptions& options) {
  return options.layout == Layout::ChannelsFirst;
}

std::string in_space(const BlockOptions& options) {
  return has_channels_first(options) ? "n c hy wx" : "n hy wx c";
}

std::string in_depth(const BlockOptions& options) {
  const std::string depth = options.is_place_major ? "yxc" : "cyx";
  return has_channels_first(options) ? "n " + depth + " h w" : "n h w " + depth;
}

/// As if the whole image were made of blocks of one pixel.
Parts parts_of(const char* op, const Tensor& x, const BlockOptions& options) {
  check_rank(op, "an input", x, 4);
  check_at_least(op, "a block size of", options.side, 1);
  const Dims& shape = x->dims;
  if (has_channels_first(options)) {
    return {{shape[0], shape[1], shape[2], shape[3], options.side, options.side}};
  }
  return {{shape[0], shape[3], shape[1], shape[2], options.side, options.side}};
}

}  // namespace

Tensor depth_to_space(const Tensor& x, const BlockOptions& options) {
  const char* op = "depth_to_space";
  Parts parts = parts_of(op, x, options);
  parts.extents[1] = part_size(op, fixed(parts.extents[1]), "channels",
                               element_count({options.side, options.side}), "pixels in a block");
  return parts.rearrange(x, in_depth(options), in_space(options));
}

Tensor space_to_depth(const Tensor& x, const BlockOptions& options) {
  const char* op = "space_to_depth";
  Parts parts = parts_of(op, x, options);
  Dims whole = x->dims;
  for (const auto& [part, what] : {std::pair{2, "rows"}, {3, "columns"}}) {
    Index& length = parts.extents[part];
    if (length.is_constant())
      part_size(op, length.constant(), what, options.side, "as the block size");
    length = floor_div(length, options.side);
    whole[has_channels_first(options) ? part : part - 1] = length * options.side;
  }
  return parts.rearrange(conformed(op, x, whole), in_space(options), in_depth(options));
}

Tensor space_to_batch(const Tensor& x, const Shape& block) {
  const char* op = "space_to_batch";
  check_rank(op, "an input", x, block.size() + 2);
  Shape split{fixed_shape(x)[0]};
  Shape shape{element_count(joined(block, split))};
  std::vector<int64_t> places;
  std::vector<int64_t> blocks{0};
  for (size_t d = 0; d < block.size(); ++d) {
    shape.push_back(
        part_size(op, fixed_shape(x)[d + 1], "pixels", block[d], "as a block's extent"));
    blocks.push_back(std::ssize(split));
    places.push_back(std::ssize(split) + 1);
    split.insert(split.end(), {shape.back(), block[d]});
  }
  split.push_back(fixed_shape(x).back());
  shape.push_back(fixed_shape(x).back());
  return reshape(transpose(reshape(x, split), joined(places, blocks, Shape{-1})), shape);
}

Tensor batch_to_space(const Tensor& x, const Shape& block) {
  const char* op = "batch_to_space";
  check_rank(op, "an input", x, block.size() + 2);
  const auto rank = std::ssize(block);
  Shape shape{
      part_size(op, fixed_shape(x)[0], "images", element_count(block), "pixels in a block")};
  const Shape split = joined(block, shape, entries(fixed_shape(x), 1));
  std::vector<int64_t> order{rank};
  for (int64_t d = 0; d < rank; ++d) {
    order.insert(order.end(), {rank + 1 + d, d});
    shape.push_back(element_count({fixed_shape(x)[d + 1], block[d]}));
  }
  order.push_back(-1);
  shape.push_back(fixed_shape(x).back());
  return reshape(transpose(reshape(x, split), order), shape);
}

}  // namespace plait::ops

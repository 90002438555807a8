#include "offload/transfers.h"

namespace plait::accelerator {
namespace {

// Starting a call, a transfer or one of its rows takes about as long as moving so many bytes.
constexpr int64_t kCallBytes = 128, kTransferBytes = 32, kRowBytes = 4;
constexpr int64_t kMacsForByte = 512;

InvokeArgument word(const Expr& value) { return {cast(DType::Int32, value)}; }
Expr bytes_of(const Expr& count, DType type) { return count * index_value(byte_size(type)); }

}  // namespace

InvokeArgument number(const Index& value) { return word(index_value(value)); }

// The box's last dimensions make one run of bytes as far as they are
// whole, the next gives the rows, and any others are loops.
Stmt transfer(const ExternFunction& function, const Home& home, const std::vector<Tile::Range>& box,
              const Index& offset) {
  const DType type = home.start.buffer->dtype;
  const auto is_whole = [&](size_t i) {
    return box[i].count == home.shape[i] && box[i].pitch == home.shape[i];
  };
  size_t run = box.empty() ? 0 : box.size() - 1;
  while (run > 0 && is_whole(run)) --run;

  Index host = home.start.offset;
  int64_t host_step = 1;
  int64_t reach = 1;
  Expr place = index_value(offset);
  Expr step = bytes_of(index_value(1), type);
  Expr row_bytes = step;
  Expr rows = index_value(1);
  Expr stride;
  Expr host_stride;
  std::vector<std::pair<Var, Index>> loops;
  for (size_t i = box.size(); i-- > 0;) {
    const auto& [first, count, pitch, most, skipped] = box[i];
    host = host + first * host_step;
    place = place + index_value(skipped) * step;
    if (i >= run) {
      row_bytes = step * index_value(count);
    } else if (i + 1 == run) {
      rows = index_value(count);
      stride = step;
      host_stride = bytes_of(index_value(host_step), type);
    } else {
      const Var plane("plane", most);
      loops.emplace_back(plane, count);
      host = host + Index(plane) * host_step;
      place = place + index_value(plane) * step;
    }
    if (i + 1 >= run) reach += (most - 1) * host_step;
    host_step *= home.shape[i];
    step = step * index_value(pitch);
  }
  Stmt stmt = invoke(function, {{load(home.start.buffer, host), reach},
                                word(stride ? host_stride : row_bytes),
                                word(place),
                                word(stride ? stride : row_bytes),
                                word(rows),
                                word(row_bytes)});
  for (const auto& [plane, count] : loops) stmt = loop(plane, 0, count, LoopKind::Ordered, stmt);
  return stmt;
}

void Traffic::move(const Shape& part, const Shape& whole, DType type, int64_t times) {
  size_t run = part.empty() ? 0 : part.size() - 1;
  while (run > 0 && part[run] == whole[run]) --run;
  const int64_t runs = element_count({part.begin(), part.begin() + static_cast<int64_t>(run)});
  bytes += times * element_count(part) * byte_size(type);
  rows += times * runs;
  transfers += times * (run > 0 ? runs / part[run - 1] : 1);
}

void Traffic::overlap(int64_t moved, int64_t macs) {
  constexpr int64_t kMacsToHideByte = 16;
  overrun_bytes += std::max<int64_t>(moved - (macs / kMacsToHideByte), 0);
}

int64_t Traffic::delay() const {
  constexpr int64_t kWaitingWeight = 6;
  return cost() + (kWaitingWeight * (exposed_bytes + overrun_bytes));
}

int64_t Traffic::cost() const {
  return bytes + (exposed_bytes / 2) + (calls * kCallBytes) + (transfers * kTransferBytes) +
         (rows * kRowBytes) + (repeated_macs / kMacsForByte);
}

}  // namespace plait::accelerator

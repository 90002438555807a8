// Gives a run's blocks their places, and writes its calls with the transfers beside them.
//
// A block is loaded beside the last call before its first use that has a reduction, since those
// take long, and stored beside the call after its last write. A wait comes only before something
// that touches bytes which a transfer may still be moving.
#include <algorithm>
#include <map>

#include "memory/fit_allocations.h"
#include "offload/calls.h"
#include "offload/run.h"

namespace plait::accelerator {
namespace {

bool is_long(const RunStep& step) { return step.match->axes.size() > step.match->rank(); }

size_t step_to_load(const RunSteps& work, const Block& block) {
  for (size_t step = block.first; step-- > 0 && block.load;) {
    if (is_long(work.steps[step])) return step;
  }
  return block.first;
}

size_t step_to_store(const Run& run, const Block::Store& store) {
  return std::min(store.finished + (run.overlaps ? 1 : 0), run.work.steps.size() - 1);
}

size_t last_step(const Run& run, const Block& block) {
  return block.stores.empty() ? block.last
                              : std::max(block.last, step_to_store(run, block.stores.back()));
}

bool place(Run& run) {
  const std::vector<Block>& blocks = run.work.blocks;
  std::map<const Memory*, std::vector<size_t>> by_memory;
  for (size_t i = 0; i < blocks.size(); ++i) by_memory[blocks[i].memory.get()].push_back(i);
  for (const auto& [memory, held] : by_memory) {
    std::vector<Allocation> allocations;
    int64_t alignment = 1;
    for (const size_t i : held) {
      const Region whole{0, blocks[i].bytes, run.loaded[i], last_step(run, blocks[i])};
      allocations.push_back({.buffer = make_buffer("", DType::UInt8, whole.end, Space::Arena),
                             .regions = {whole},
                             .first = whole.first,
                             .last = whole.last});
      alignment = std::max(alignment, blocks[i].alignment);
    }
    const auto offsets =
        fit_allocations(allocations, run.work.steps.size(), alignment, memory->bytes);
    if (!offsets) return false;
    for (size_t i = 0; i < held.size(); ++i)
      run.offsets[held[i]] = offsets->at(allocations[i].buffer);
  }
  return true;
}

void count_traffic(Run& run) {
  const std::vector<RunStep>& steps = run.work.steps;
  Traffic& traffic =
      run.traffic = {.calls = std::ssize(steps), .repeated_macs = run.work.repeated_macs};
  std::vector<int64_t> beside(steps.size());
  const auto add = [&](const Block::Move& move, size_t step, bool is_exposed) {
    Shape part;
    for (const Tile::Range& range : move.box) part.push_back(range.count.constant());
    const int64_t before = traffic.bytes;
    traffic.move(part, move.home.shape, move.home.start.buffer->dtype);
    (is_exposed ? traffic.exposed_bytes : beside[step]) += traffic.bytes - before;
  };
  for (size_t i = 0; i < run.work.blocks.size(); ++i) {
    const Block& block = run.work.blocks[i];
    if (block.load) add(*block.load, run.loaded[i], run.loaded[i] == block.first);
    for (const Block::Store& store : block.stores)
      add(store.move, step_to_store(run, store), step_to_store(run, store) == store.finished);
  }
  for (size_t step = 0; step < steps.size(); ++step)
    traffic.overlap(beside[step], steps[step].macs);
}

class RunWriter {
 public:
  explicit RunWriter(const Run& run) : run_(run), blocks_(run.work.blocks) {}

  Stmt write() && {
    std::vector<Stmt> stmts;
    for (size_t step = 0; step < run_.work.steps.size(); ++step) write_step(step, stmts);
    while (!moving_.empty()) wait(blocks_[moving_.front().block].memory, stmts);
    return block(stmts);
  }

 private:
  struct Moving {
    size_t block;
    bool is_load;
  };

  void wait(const std::shared_ptr<const Memory>& memory, std::vector<Stmt>& stmts) {
    stmts.push_back(invoke(memory->wait_function, {}));
    std::erase_if(moving_,
                  [&](const Moving& each) { return blocks_[each.block].memory == memory; });
  }

  void touch(size_t i, bool writes, std::vector<Stmt>& stmts) {
    const auto conflicts = [&](const Moving& other) {
      const size_t j = other.block;
      return (writes || other.is_load) && blocks_[i].memory == blocks_[j].memory &&
             run_.offsets[i] < run_.offsets[j] + blocks_[j].bytes &&
             run_.offsets[j] < run_.offsets[i] + blocks_[i].bytes;
    };
    if (std::ranges::any_of(moving_, conflicts)) wait(blocks_[i].memory, stmts);
  }

  void load(size_t i, std::vector<Stmt>& stmts) {
    if (const std::optional<Block::Move>& part = blocks_[i].load) move(i, *part, true, stmts);
  }

  void move(size_t i, const Block::Move& part, bool is_load, std::vector<Stmt>& stmts) {
    const Block& block = blocks_[i];
    touch(i, is_load, stmts);
    stmts.push_back(transfer(is_load ? block.memory->load_function : block.memory->store_function,
                             part.home, part.box, run_.offsets[i]));
    moving_.push_back({i, is_load});
  }

  void write_step(size_t now, std::vector<Stmt>& stmts) {
    const RunStep& step = run_.work.steps[now];
    for (size_t i = 0; i < blocks_.size(); ++i) {
      if (run_.loaded[i] == now && blocks_[i].first == now) load(i, stmts);
    }
    std::map<std::string, InvokeArgument> arguments;
    for (const auto& [operand, i, offset] : step.uses) {
      touch(i, operand->role >= Role::Workspace, stmts);
      arguments[operand->name()] = number(run_.offsets[i] + offset);
    }
    std::vector<Stmt> beside;
    for (size_t i = 0; i < blocks_.size(); ++i) {
      if (run_.loaded[i] == now && blocks_[i].first > now) load(i, beside);
    }
    store_results(now, false, beside);
    stmts.push_back(call(*step.match, step.sizes, 0, std::move(arguments), block(beside)));
    store_results(now, true, stmts);
  }

  void store_results(size_t now, bool are_of_this_step, std::vector<Stmt>& stmts) {
    for (size_t i = 0; i < blocks_.size(); ++i) {
      for (const Block::Store& store : blocks_[i].stores) {
        if (step_to_store(run_, store) == now && (store.finished == now) == are_of_this_step)
          move(i, store.move, false, stmts);
      }
    }
  }

  const Run& run_;
  const std::vector<Block>& blocks_;
  std::vector<Moving> moving_;
};

}  // namespace

std::optional<Run> place_blocks(RunSteps work) {
  const size_t count = work.blocks.size();
  Run run{std::move(work), std::vector<int64_t>(count), std::vector<size_t>(count)};
  const std::vector<Block>& blocks = run.work.blocks;
  for (size_t i = 0; i < count; ++i) run.loaded[i] = blocks[i].first;
  if (!place(run)) return std::nullopt;
  // The largest blocks wait for their turn, until there is room to load the others early.
  std::vector<int64_t> sizes{0};
  for (const Block& block : blocks) {
    if (block.load) sizes.push_back(block.bytes);
  }
  std::ranges::sort(sizes, std::greater{});
  sizes.erase(std::ranges::unique(sizes).begin(), sizes.end());
  for (const int64_t most : sizes) {
    run.overlaps = most > 0;
    for (size_t i = 0; i < count; ++i)
      run.loaded[i] = blocks[i].bytes <= most ? step_to_load(run.work, blocks[i]) : blocks[i].first;
    if (place(run)) break;
  }
  count_traffic(run);
  return run;
}

Stmt Run::build() const { return RunWriter(*this).write(); }

void Run::add_to(ScratchpadPlan& plan) const {
  for (size_t i = 0; i < work.blocks.size(); ++i) {
    const Block& block = work.blocks[i];
    plan.uses.push_back({block.memory->name, block.name, offsets[i], block.bytes,
                         plan.calls + static_cast<int64_t>(loaded[i]),
                         plan.calls + static_cast<int64_t>(last_step(*this, block))});
  }
  plan.calls += traffic.calls;
  plan.dma_bytes += traffic.bytes;
}

}  // namespace plait::accelerator

// Times each case on one thread. A benchmark is named CASE/VARIANT, where the variant is
//
//   plait      every pass on
//   by_hand    the hand-written loop
//   memcpy     a copy of as many bytes as the result has
//   unfused    without any of the passes that remove a trip through memory
//   no_PASS    without that pass
#include <benchmark/benchmark.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <stdexcept>

#include "cases.h"
#include "plait/driver/module.h"
#include "values.h"

namespace plait::bench {
namespace {

using PassNames = std::vector<std::string>;

Array clone(const Array& array) {
  Array result = Array::allocate(array.dtype, array.shape);
  std::memcpy(result.data.get(), array.data.get(), array.bytes());
  return result;
}

bool are_equal(const Array& a, const Array& b) {
  return a.shape == b.shape && a.dtype == b.dtype &&
         std::memcmp(a.data.get(), b.data.get(), a.bytes()) == 0;
}

// One case's variants. They all run on the same buffers, so none is luckier in its addresses.
class Fixture {
 public:
  explicit Fixture(Case subject)
      : case_(std::move(subject)), output_(random_array(DType::Int8, {case_.output->bytes()})) {
    for (const Tensor& input : case_.inputs) {
      pristine_.push_back(random_array(input->dtype, input->shape));
      inputs_.push_back(clone(pristine_.back()));
      addresses_.push_back(inputs_.back().data.get());
    }
    expected_ = clone(by_hand_output());
    expected_.dtype = case_.output->dtype;
    expected_.shape = case_.output->shape;
    case_.by_hand(addresses_, expected_.data.get());
  }

  void time_by_hand(benchmark::State& state) const {
    void* const output = by_hand_output().data.get();
    repeat(state, [&] { case_.by_hand(addresses_, output); });
  }

  void time_memcpy(benchmark::State& state) const {
    const int64_t bytes = expected_.bytes();
    repeat(state, [&] { std::memcpy(output_.data.get(), expected_.data.get(), bytes); });
  }

  void time_plait(benchmark::State& state, const PassNames& disabled) {
    const Module& module = module_without(disabled);
    const std::optional<Alias>& alias = module.alias(0);
    void* const output =
        alias ? inputs_[alias->input].data.get() + alias->byte_offset : output_.data.get();
    repeat(state, [&] { module.run(addresses_, {&output, 1}); });
    const Report& report = module.report();
    state.counters["copied_bytes"] = report.copied_bytes;
    state.counters["kernels"] = report.kernels.size();
    state.counters["arena_bytes"] = report.arena_bytes;
    state.counters["changed"] = module.source("tir") == module_without({}).source("tir") ? 0 : 1;
  }

 private:
  const Array& by_hand_output() const {
    return case_.sharing == Sharing::None ? output_ : inputs_[0];
  }

  template <class Body>
  static void repeat(benchmark::State& state, const Body& body) {
    body();  // Another benchmark has had the caches since this one's last repetition.
    for ([[maybe_unused]] const auto iteration : state) {
      body();
      benchmark::ClobberMemory();
    }
  }

  const Module& module_without(const PassNames& disabled) {
    if (const auto found = modules_.find(disabled); found != modules_.end()) return found->second;
    Options options{.threads = 1, .disable = disabled};
    if (case_.sharing == Sharing::Donation) options.donate = {case_.inputs[0]->name};
    Module module = compile({case_.inputs, {{"y", case_.output}}}, options);
    if (!is_right(module)) {
      throw std::runtime_error(fmt::format("{} without [{}] differs from the hand-written loop",
                                           case_.name, fmt::join(disabled, ", ")));
    }
    return modules_.emplace(disabled, std::move(module)).first->second;
  }

  // The result must match, and an input that was not donated must be left as it was.
  bool is_right(const Module& module) const {
    std::vector<Array> inputs = inputs_;
    const size_t donated = case_.sharing == Sharing::Donation ? 1 : 0;
    if (donated > 0) inputs[0] = clone(pristine_[0]);
    return are_equal(module.run(inputs)[0], expected_) &&
           std::equal(inputs.begin() + donated, inputs.end(), pristine_.begin() + donated,
                      are_equal);
  }

  Case case_;
  Array output_, expected_;
  std::vector<Array> pristine_, inputs_;
  std::vector<const void*> addresses_;
  std::map<PassNames, Module> modules_;
};

void add_case(const Case& subject) {
  const auto fixture = std::make_shared<Fixture>(subject);
  const auto add = [&](const std::string& variant, const auto& time) {
    benchmark::RegisterBenchmark((subject.name + "/" + variant).c_str(), time);
  };
  const auto add_plait = [&](const std::string& variant, const PassNames& disabled) {
    add(variant, [=](benchmark::State& state) { fixture->time_plait(state, disabled); });
  };
  add_plait("plait", {});
  add("by_hand", [=](benchmark::State& state) { fixture->time_by_hand(state); });
  add("memcpy", [=](benchmark::State& state) { fixture->time_memcpy(state); });
  add_plait("unfused", {"compose_views", "fuse", "fold_concats", "alias_views", "reuse_inputs"});
  for (const std::string& pass : pass_names()) add_plait("no_" + pass, {pass});
}

}  // namespace
}  // namespace plait::bench

int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  std::ranges::for_each(plait::bench::fusion_cases(), plait::bench::add_case);
  benchmark::RunSpecifiedBenchmarks();
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}

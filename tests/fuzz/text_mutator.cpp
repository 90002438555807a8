// Most changes to bytes are syntax errors. So three mutations in four keep the syntax, and put a
// phrase in the place of a word or a number:
//
//   x[2*i]   =>   x[2*min(i, j)]
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdint>
#include <random>
#include <string>
#include <string_view>
#include <vector>

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);

namespace {

// {0} is the word, {1} is another from the text, and {2} is a number.
constexpr auto kPhrases = std::to_array<std::string_view>(
    {"{1}", "{2}", "{2}", "{2}", "-{0}", "({0} + {1})", "({0} - {1})", "({0} + {2})", "({0} * {2})",
     "({0} / {2})", "({0} % {2})", "min({0}, {1})", "max({0}, {2})", "checked({0}, {2})",
     "index({0})", "(if {1} < {2} then {0} else {1})", "sum({1}: {2}, {0})"});

std::vector<std::string_view> words_of(std::string_view text) {
  const auto is_letter = [](unsigned char letter) { return std::isalnum(letter) != 0; };
  std::vector<std::string_view> words;
  for (std::string_view rest = text; std::ranges::any_of(rest, is_letter);) {
    const auto* begin = std::ranges::find_if(rest, is_letter);
    words.emplace_back(begin, std::find_if_not(begin, rest.end(), is_letter));
    rest = {words.back().end(), rest.end()};
  }
  return words;
}

// Small, or next to a power of two.
int64_t draw_number(std::mt19937& random) {
  if (random() % 3 != 0) return static_cast<int64_t>(random() % 10) - 1;
  const unsigned exponent = random() % 2 == 0 ? random() % 64 : 60 + (random() % 4);
  return static_cast<int64_t>((uint64_t{1} << exponent) + (random() % 3) - 1);
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity,
                                          unsigned seed) {
  std::mt19937 random(seed);
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  std::vector<std::string_view> words = words_of(text);
  // The longer words are mostly keywords.
  std::erase_if(words, [](std::string_view word) { return word.size() > 1 && word[0] > '9'; });
  if (words.empty() || random() % 4 == 0) return LLVMFuzzerMutate(data, size, capacity);

  const std::string_view word = words[random() % words.size()];
  const std::string_view other = words[random() % words.size()];
  const int64_t number = draw_number(random);
  std::string changed(text);
  changed.replace(
      word.data() - text.data(), word.size(),
      fmt::format(fmt::runtime(kPhrases.at(random() % kPhrases.size())), word, other, number));
  if (changed.size() > capacity) return LLVMFuzzerMutate(data, size, capacity);
  std::ranges::copy(changed, data);
  return changed.size();
}

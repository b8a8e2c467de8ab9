#include "mutation.h"

#include <algorithm>
#include <cctype>
#include <cstring>
#include <ranges>

#include "base/error.h"
#include "graph/copy.h"
#include "graph/text.h"
#include "random_graph.h"
#include "storage/layout.h"
#include "storage/model.h"

namespace afterglow::test {
namespace {

using Words = std::vector<std::string>;

/// Names, numbers and single other characters, which joined give the text again.
Words split(std::string_view text) {
  const auto is_in_word = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '%' || c == '.';
  };
  Words words;
  for (const char c : text) {
    if (words.empty() || !is_in_word(c) || !is_in_word(words.back()[0])) words.emplace_back();
    words.back() += c;
  }
  return words;
}

/// The graph's lines without the types that can be inferred, which a change would make wrong.
std::vector<Words> lines_of(const graph::Graph& graph) {
  const std::string text = graph::print(graph);
  std::vector<Words> lines;
  for (const auto part : std::views::split(text, '\n')) {
    const std::string_view line(part.begin(), part.end());
    const bool is_source =
        line.find("= input") != line.npos || line.find("= constant") != line.npos;
    if (!line.empty()) lines.push_back(split(is_source ? line : line.substr(0, line.find(" : "))));
  }
  return lines;
}

std::string another_integer(const graph::Graph& graph, Random& random) {
  if (graph.sizes().empty() || random.one_in(2)) {
    return fmt::to_string(
        random.among<int64_t>({0, 0, 1, 1, 2, 3, 4, 7, 16, 17, 33, 65, -1, 4097, 1LL << 32}));
  }
  const Expr size = random.among(graph.sizes());
  const Expr other = random.among(graph.sizes());
  return fmt::format(
      "({})", random.among<Expr>({size, size, size - 1, size + other, size * other, size / 2,
                                  size - other, min(size, other), Expr(7) / size, other / size}));
}

/// A word that may stand in the same place, or the word itself.
std::string another(const std::string& word, const graph::Graph& graph, const Words& earlier,
                    Random& random) {
  if (word[0] == '%') return earlier.empty() ? word : random.among(earlier);
  const bool is_size =
      std::ranges::any_of(graph.sizes(), [&](const Expr& size) { return to_string(size) == word; });
  if (is_size || std::isdigit(static_cast<unsigned char>(word[0])) != 0)
    return another_integer(graph, random);
  if (parse_dtype(word))
    return random.among<std::string>(
        {"bool", "u8", "i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64"});
  if (parse_fn(word))
    return std::string(all_functions()[random.between(0, std::ssize(all_functions()) - 1)].name);
  if (!graph::parse_op(word)) return word;
  return std::string(to_string(
      static_cast<graph::Op>(random.between(0, static_cast<int64_t>(graph::Op::Attention)))));
}

/// Replaces a word, in one place or in all.
std::optional<graph::Graph> edited(const graph::Graph& graph, Random& random) {
  constexpr int kAttempts = 100;
  const std::vector<Words> lines = lines_of(graph);
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const int64_t row = random.between(0, std::ssize(lines) - 1);
    const std::string& chosen = lines[row][random.between(0, std::ssize(lines[row]) - 1)];
    Words earlier;
    for (const Words& line : std::span(lines).first(row)) {
      if (line[0][0] == '%') earlier.push_back(line[0]);
    }
    const std::string replacement = another(chosen, graph, earlier, random);
    if (replacement == chosen) continue;
    const bool is_everywhere = random.one_in(2);
    std::string text;
    for (const Words& line : lines) {
      for (const std::string& word : line)
        text += &word == &chosen || (is_everywhere && word == chosen) ? replacement : word;
      text += '\n';
    }
    try {
      return graph::parse(text);
    } catch (const Error&) {
      continue;
    }
  }
  return std::nullopt;
}

std::optional<graph::Graph> mutated(const Bytes& file, Random& random) try {
  if (random.one_in(8)) return random_graph(random);
  graph::Graph graph =
      graph::clone(*storage::read_model(storage::memory_source(file)).functions[0].variants[0]);
  if (!random.one_in(3)) return edited(graph, random);
  grow(graph, random);
  return graph;
} catch (const FormatError&) {
  return random_graph(random);
}

}  // namespace

std::optional<Bytes> with_graph_mutated(const Bytes& file, Random& random) try {
  std::optional<graph::Graph> graph = mutated(file, random);
  // No file holds a lowered graph, so the writer takes none.
  if (!graph || std::ranges::any_of(graph->nodes(), graph::is_lowered)) return std::nullopt;
  Bytes result;
  storage::write_model(
      {.functions = {{"forward", {std::make_shared<const graph::Graph>(std::move(*graph))}}}},
      [&](std::span<const std::byte> bytes) {
        result.insert(result.end(), bytes.begin(), bytes.end());
      });
  return result;
} catch (const Error&) {
  return std::nullopt;
}

Bytes with_header_mended(Bytes file) {
  constexpr size_t kHeaderStart = sizeof(storage::Preamble) + sizeof(storage::Checksum);
  const std::string_view text(reinterpret_cast<const char*>(file.data()), file.size());
  constexpr std::string_view kHeaderEnd = "e}";  // "winograd", true or false, is its last key
  const size_t end = text.find(kHeaderEnd, text.find("\"winograd\"", kHeaderStart));
  if (end == std::string_view::npos ||
      end + kHeaderEnd.size() + sizeof(storage::Checksum) > file.size())
    return file;

  const uint64_t length = end + kHeaderEnd.size() - kHeaderStart;
  std::memcpy(&file[offsetof(storage::Preamble, header_bytes)], &length, sizeof length);
  for (const auto& [start, size] :
       {std::pair(size_t{0}, sizeof(storage::Preamble)), {kHeaderStart, length}}) {
    const storage::Checksum sum = storage::checksum(std::span(file).subspan(start, size));
    std::memcpy(&file[start + size], &sum, sizeof sum);
  }
  return file;
}

}  // namespace afterglow::test

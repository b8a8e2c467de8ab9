#include "generate/prompts.h"

#include <algorithm>

namespace afterglow::generate {

std::vector<Ints> rows_of(const Array& matrix, std::string_view name) {
  const Ints& shape = matrix.shape();
  require<InputError>(shape.size() == 2, "{}: expected the shape [batch, length], got {}", name,
                      shape);
  require<InputError>(matrix.numel() > 0,
                      "{} is empty, with the shape {}: a prompt needs at least one token", name,
                      shape);
  require<InputError>(!is_float(matrix.dtype()), "{}: expected integers, got {}", name,
                      long_name(matrix.dtype()));
  const Ints all = matrix.values<int64_t>();
  std::vector<Ints> rows;
  for (auto start = all.begin(); start != all.end(); start += shape[1])
    rows.emplace_back(start, start + shape[1]);
  return rows;
}

void check_tokens(std::span<const int64_t> tokens, const Network& network, std::string_view name) {
  require<InputError>(!tokens.empty(),
                      "{} is empty, or all padding: a prompt needs at least one token", name);
  require<InputError>(std::ssize(tokens) <= network.context(),
                      "{} has {} tokens, but the model's context is {}", name, tokens.size(),
                      network.context());
  for (const int64_t token : tokens) {
    require<IndexError>(0 <= token && token < network.vocabulary(),
                        "{}: token id {} is outside the vocabulary of {}", name, token,
                        network.vocabulary());
  }
}

std::vector<Ints> masks_for(const std::vector<Ints>& ids, const std::optional<Array>& mask) {
  if (!mask) return {ids.size(), Ints(ids[0].size(), 1)};
  const Ints shape{std::ssize(ids), std::ssize(ids[0])};
  require<InputError>(mask->shape() == shape, "attention_mask: expected the shape {}, got {}",
                      shape, mask->shape());
  const std::vector<double> numbers = mask->values<double>();
  require<InputError>(std::ranges::all_of(numbers, [](double x) { return x == 0 || x == 1; }),
                      "attention_mask: expected only 0 and 1");
  return rows_of(Array::from(DType::I64, shape, numbers), "attention_mask");
}

Prompt prompt_of(Ints ids, const Ints& mask, const Network& network, std::string_view name) {
  Prompt prompt;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (mask[i] != 0) prompt.fed.push_back(ids[i]);
  }
  check_tokens(prompt.fed, network, name);
  prompt.history = {std::move(ids), std::ranges::find(mask, 1) - mask.begin()};
  return prompt;
}

Array as_float32(const Array& x, std::string_view name) {
  require<InputError>(is_float(x.dtype()), "{}: expected floats, got integers", name);
  return x.dtype() == DType::F32 ? x : Array::from(DType::F32, x.shape(), x.values<double>());
}

Sources encode_all(const Network& network, const Array& inputs, const std::optional<Array>& mask,
                   runtime::Team team, std::vector<Ints>& ids) {
  const runtime::Parameter& wanted = *network.encoder_input();
  Sources sources = network.new_sources();
  if (is_float(wanted.type.dtype)) {
    const Array all = as_float32(inputs, wanted.name);
    const size_t rank = wanted.type.shape.size();
    require<InputError>(all.shape().size() == rank && all.numel() > 0,
                        "{}: expected a batch of {}, got the shape {}", wanted.name,
                        trimmed(wanted.type.shape, 1, 0), all.shape());
    for (int64_t row = 0; row < all.shape()[0]; ++row)
      network.encode(
          sources,
          all.sliced(replaced(Ints(rank), 0, row), Ints(rank, 1), replaced(all.shape(), 0, 1)), {},
          team);
    return sources;
  }
  ids = rows_of(inputs, wanted.name);
  for (size_t row = 0; Ints& own : masks_for(ids, mask)) {
    // Padding on the left moves the positions, so it stays.
    while (!own.empty() && own.back() == 0) own.pop_back();
    const Ints tokens(ids[row].begin(), ids[row].begin() + std::ssize(own));
    check_tokens(tokens, network, wanted.name);
    network.encode(sources, Array::from(DType::I64, {1, std::ssize(tokens)}, tokens), own, team);
    ++row;
  }
  return sources;
}

}  // namespace afterglow::generate

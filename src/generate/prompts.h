// Checks what a caller gives, and makes prompts and sources of it. All throw InputError, or
// IndexError for a token outside the vocabulary.
#pragma once

#include <optional>

#include "generate/search.h"

namespace afterglow::generate {

/// The rows of a matrix of integers.
std::vector<Ints> rows_of(const Array& matrix, std::string_view name);

void check_tokens(std::span<const int64_t> tokens, const Network& network, std::string_view name);

/// Of the same shape as `ids`, and all 1 if none is given.
std::vector<Ints> masks_for(const std::vector<Ints>& ids, const std::optional<Array>& mask);

/// Without what the mask hides.
Prompt prompt_of(Ints ids, const Ints& mask, const Network& network, std::string_view name);

/// A source for each row of the inputs. If they are tokens, `ids` gets them.
Sources encode_all(const Network& network, const Array& inputs, const std::optional<Array>& mask,
                   runtime::Team team, std::vector<Ints>& ids);

/// A float tensor as one of float32.
Array as_float32(const Array& x, std::string_view name);

}  // namespace afterglow::generate

// The table of ONNX operators.
#pragma once

#include <map>

#include "frontend/aten/promotion.h"
#include "frontend/onnx/operation.h"

namespace afterglow::onnx {

/// One serves all of an operator's versions.
using Definition = std::function<Results(const Operation&)>;

class Operators {
 public:
  struct Entry {
    Definition definition;
    bool takes_4_bits = false;
    bool is_random = false;
  };

  static const Operators& instance();

  /// `types` are separated by spaces, and are as NodeProto::qualified_type spells them.
  void define(std::string_view types, const Definition& definition) { add(types, {definition}); }
  void add(std::string_view types, const Entry& entry);

  /// Null if there is none.
  const Entry* find(std::string_view type) const;
  std::vector<std::string> types() const;

 private:
  std::map<std::string, Entry, std::less<>> entries_;
};

using aten::floating;
using aten::widened;

/// A function of one floating tensor, whose result keeps the dtype.
Definition on_floats(std::function<Value(Value x, const Operation& op)> body);

// One for each file in ops/.
void define_activations(Operators& operators);
void define_arithmetic(Operators& operators);
void define_attention(Operators& operators);
void define_contrib_attention(Operators& operators);
void define_contrib_layers(Operators& operators);
void define_control_flow(Operators& operators);
void define_creation(Operators& operators);
void define_detection(Operators& operators);
void define_einsum(Operators& operators);
void define_indexing(Operators& operators);
void define_loop(Operators& operators);
void define_losses(Operators& operators);
void define_low_bits(Operators& operators);
void define_normalization(Operators& operators);
void define_products(Operators& operators);
void define_quantization(Operators& operators);
void define_recurrent(Operators& operators);
void define_reductions(Operators& operators);
void define_resize(Operators& operators);
void define_sequences(Operators& operators);
void define_shapes(Operators& operators);
void define_slicing(Operators& operators);
void define_spectra(Operators& operators);
void define_windows(Operators& operators);

}  // namespace afterglow::onnx

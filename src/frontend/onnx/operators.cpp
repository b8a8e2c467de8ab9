#include "frontend/onnx/operators.h"

#include <ranges>

namespace afterglow::onnx {

const Operators& Operators::instance() {
  static const Operators kOperators = [] {
    Operators operators;
    for (const auto define_family :
         {define_activations,    define_arithmetic,    define_attention, define_contrib_attention,
          define_contrib_layers, define_control_flow,  define_creation,  define_detection,
          define_einsum,         define_indexing,      define_loop,      define_losses,
          define_low_bits,       define_normalization, define_products,  define_quantization,
          define_recurrent,      define_reductions,    define_resize,    define_sequences,
          define_shapes,         define_slicing,       define_spectra,   define_windows}) {
      define_family(operators);
    }
    return operators;
  }();
  return kOperators;
}

void Operators::add(std::string_view types, const Entry& entry) {
  for (const auto word : std::views::split(types, ' ')) {
    ensure(entries_.emplace(std::string(word.begin(), word.end()), entry).second,
           "no operator is defined twice");
  }
}

const Operators::Entry* Operators::find(std::string_view type) const {
  const auto found = entries_.find(type);
  return found == entries_.end() ? nullptr : &found->second;
}

std::vector<std::string> Operators::types() const {
  const auto types = std::views::keys(entries_);
  return {types.begin(), types.end()};
}

Definition on_floats(std::function<Value(Value, const Operation&)> body) {
  return [body = std::move(body)](const Operation& op) {
    return convert(body(floating(op[0]), op), op[0].dtype());
  };
}

}  // namespace afterglow::onnx

#include "frontend/aten/tensor.h"

#include "base/error.h"
#include "graph/builders.h"

namespace afterglow::aten {

using graph::Value;

struct Tensor::State {
  Value value;
  std::optional<Quantization> quantization;

  // A view's.
  std::shared_ptr<State> parent;
  Read read;
  Write write;
  Value parent_value;                // that `value` was read from
  std::shared_ptr<State> imaginary;  // a second parent, which `read` and `write` know of
  Value imaginary_value;

  // A base's. Bases that may share memory count their writes together.
  std::shared_ptr<int64_t> family_writes;
  int64_t writes_seen = 0;
  bool is_weight = false;

  State& base() { return parent ? parent->base() : *this; }

  Value get() {
    if (!parent) {
      require<UnsupportedError>(writes_seen == *family_writes,
                                "whether a tensor sees an earlier in-place write depends on its "
                                "strides, because reshape or contiguous lies between them");
      return value;
    }
    const Value current = parent->get();
    const Value other = imaginary ? imaginary->get() : Value();
    if (current != parent_value || other != imaginary_value) value = read(current);
    parent_value = current;
    imaginary_value = other;
    return value;
  }

  void set(Value next) {
    if (parent) {
      require<UnsupportedError>(static_cast<bool>(write),
                                "it writes to a view whose elements may overlap");
      parent->set(write(parent->get(), next));
      parent_value = {};  // to be read again, so that no copy of the view outlives the write
    } else {
      require<UnsupportedError>(!is_weight, "it writes to a parameter or buffer of the model");
      writes_seen = ++*family_writes;
    }
    value = next;
  }
};

Tensor::Tensor(std::shared_ptr<State> state)
    : slot_(std::make_shared<std::shared_ptr<State>>(std::move(state))) {}

Tensor::Tensor(Value value)
    : Tensor(std::make_shared<State>(
          State{.value = value, .family_writes = std::make_shared<int64_t>()})) {}

Tensor Tensor::weight(Value value) {
  Tensor tensor(value);
  (*tensor.slot_)->is_weight = true;
  return tensor;
}

Tensor Tensor::quantized(Quantization quantization) const {
  (*slot_)->quantization = std::move(quantization);
  return *this;
}

const Quantization* Tensor::quantization() const {
  const std::optional<Quantization>& known = (*slot_)->quantization;
  return known ? &*known : nullptr;
}

Tensor Tensor::complex(const Tensor& real, const Tensor& imaginary) {
  Tensor both = real;
  both.imaginary_slot_ = imaginary.slot_;
  return both;
}

Tensor Tensor::as_pairs() const {
  const std::shared_ptr<State> other = *imaginary().slot_;
  const int64_t last = value().rank();
  const auto read = [=](Value real) {
    return graph::concat({insert_axis(real, last), insert_axis(other->get(), last)}, last);
  };
  const auto write = [=](Value /*real*/, Value pairs) {
    other->set(remove_axes(slice(pairs, last, 1, 1), {last}));
    return remove_axes(slice(pairs, last, 0, 1), {last});
  };
  Tensor pairs(std::make_shared<State>(
      State{.parent = *slot_, .read = read, .write = write, .imaginary = other}));
  pairs.value();
  return pairs;
}

Tensor Tensor::real() const {
  Tensor part = *this;
  part.imaginary_slot_ = nullptr;
  return part;
}

Tensor Tensor::imaginary() const {
  ensure(is_complex(), "the tensor is complex");
  Tensor part = real();
  part.slot_ = imaginary_slot_;
  return part;
}

void Tensor::refresh(Value value) const { (*slot_)->base().value = value; }

const void* Tensor::memory() const { return &(*slot_)->base(); }

bool Tensor::is_base() const { return (*slot_)->parent == nullptr; }

Value Tensor::value() const { return (*slot_)->get(); }

void Tensor::write(Value value) const {
  ensure(value.type() == (*slot_)->value.type(), "a write keeps the type");
  (*slot_)->set(value);
}

Tensor Tensor::view(Read read, Write write) const {
  Tensor result(std::make_shared<State>(
      State{.parent = *slot_, .read = std::move(read), .write = std::move(write)}));
  result.value();  // a bad view fails where it is made
  return result;
}

Tensor Tensor::view_or_copy(Value value) const {
  const State& base = (*slot_)->base();
  return Tensor(std::make_shared<State>(State{.value = value,
                                              .family_writes = base.family_writes,
                                              .writes_seen = *base.family_writes,
                                              .is_weight = base.is_weight}));
}

void Tensor::become(const Tensor& other) const {
  require<UnsupportedError>(!is_base() || !(*slot_)->is_weight,
                            "it reshapes a parameter or buffer in place");
  *slot_ = *other.slot_;
  if (is_complex()) *imaginary_slot_ = *other.imaginary().slot_;
}

}  // namespace afterglow::aten

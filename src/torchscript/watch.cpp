#include "torchscript/watch.h"

#include <ATen/core/Tensor.h>
#include <c10/util/hash.h>

#include <algorithm>
#include <span>
#include <string_view>

#include "base/digest.h"

namespace afterglow::torchscript {
namespace {

using c10::IValue;

size_t digest_of_tensor(const at::Tensor& tensor) {
  if (!tensor.defined() || !tensor.is_cpu() || !tensor.has_storage()) return 0;
  const std::string_view storage(static_cast<const char*>(tensor.storage().data()),
                                 tensor.storage().nbytes());
  const size_t start = std::min(tensor.storage_offset() * tensor.itemsize(), storage.size());
  const size_t length = tensor.is_non_overlapping_and_dense() ? tensor.nbytes() : storage.size();
  return c10::get_hash(static_cast<const void*>(storage.data() + start),
                       tensor.is_inference() ? 0 : tensor._version(), tensor.scalar_type(),
                       tensor.sizes(), tensor.strides(),
                       sampled_digest(std::as_bytes(std::span(storage.substr(start, length)))));
}

std::span<const IValue> items_of(const IValue& value) {
  if (value.isList()) return {value.toListRef().data(), value.toListRef().size()};
  if (value.isTuple()) return {value.toTupleRef().elements().begin(), value.toTupleRef().size()};
  return {};
}

bool any_requires_grad(const IValue& value) {
  if (value.isTensor()) return value.toTensor().defined() && value.toTensor().requires_grad();
  return std::ranges::any_of(items_of(value), any_requires_grad);
}

}  // namespace

size_t digest_of(const IValue& value) {
  if (value.isTensor()) return digest_of_tensor(value.toTensor());
  if (value.isObject()) return std::hash<const void*>()(value.internalToPointer());
  if (!value.isList() && !value.isTuple())
    return std::hash<std::string>()(c10::str(value.tagKind(), value));
  size_t digest = 0;
  for (const IValue& item : items_of(value)) digest = c10::hash_combine(digest, digest_of(item));
  return digest;
}

IValue Watch::Entry::value() const {
  const IValue alive = held.lock();
  return slot && alive.isObject() ? alive.toObjectRef().getSlot(*slot) : alive;
}

void Watch::add(const c10::intrusive_ptr<c10::ivalue::Object>& owner, size_t slot) {
  const IValue& value = owner->getSlot(slot);
  entries_.push_back({IValue(owner), slot, digest_of(value)});
  if (value.isObject()) add(value);
}

// A weak reference also keeps an object's address from being given to another.
void Watch::add(const IValue& value) {
  if (value.isTensor() || value.isObject())
    entries_.push_back({value, std::nullopt, digest_of(value)});
  for (const IValue& item : items_of(value)) add(item);
}

bool Watch::has_changed() const {
  return std::ranges::any_of(
      entries_, [](const Entry& entry) { return digest_of(entry.value()) != entry.digest; });
}

bool Watch::requires_grad() const {
  return std::ranges::any_of(entries_, any_requires_grad, &Entry::value);
}

}  // namespace afterglow::torchscript

#include "frontend/torchscript/watch.h"

#include <ATen/core/Tensor.h>
#include <c10/util/hash.h>

#include <algorithm>
#include <span>

namespace afterglow::torchscript {
namespace {

using c10::IValue;

bool has_memory(const at::Tensor& tensor) {
  return tensor.defined() && tensor.is_cpu() && tensor.has_storage();
}

/// Tensors that were made in inference mode have none.
bool has_counter(const at::Tensor& tensor) {
  return !tensor.is_inference() && tensor.unsafeGetTensorImpl()->version_counter().enabled();
}

std::span<const std::byte> memory_of(const at::Tensor& tensor) {
  const std::span storage(static_cast<const std::byte*>(tensor.storage().data()),
                          tensor.storage().nbytes());
  const auto rest =
      storage.subspan(std::min(tensor.storage_offset() * tensor.itemsize(), storage.size()));
  return tensor.is_non_overlapping_and_dense() ? rest.first(std::min(tensor.nbytes(), rest.size()))
                                               : rest;
}

size_t digest_of_tensor(const at::Tensor& tensor) {
  if (!has_memory(tensor)) return 0;
  return c10::get_hash(tensor.storage().unsafeGetStorageImpl(), tensor.storage_offset(),
                       has_counter(tensor) ? tensor._version() : -1, tensor.scalar_type(),
                       tensor.sizes(), tensor.strides());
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

bool Watch::Entry::has_changed() const {
  const IValue now = value();
  if (digest_of(now) != digest) return true;
  return contents && !contents->fingerprint.matches(memory_of(now.toTensor()));
}

void Watch::add(const c10::intrusive_ptr<c10::ivalue::Object>& owner, size_t slot) {
  const IValue& value = owner->getSlot(slot);
  entries_.push_back({IValue(owner), slot, digest_of(value), std::nullopt});
  add(value);
}

// A weak reference also keeps an object's address from being given to another.
void Watch::add(const IValue& value) {
  if (value.isTensor() || value.isObject())
    entries_.push_back({value, std::nullopt, digest_of(value), std::nullopt});
  if (value.isTensor() && has_memory(value.toTensor())) {
    const at::Tensor& tensor = value.toTensor();
    entries_.back().contents = {tensor.storage().getWeakStorageImpl(),
                                {memory_of(tensor), tensor.sizes().size(), has_counter(tensor)}};
  }
  for (const IValue& item : items_of(value)) add(item);
}

bool Watch::has_changed() const { return std::ranges::any_of(entries_, &Entry::has_changed); }

bool Watch::requires_grad() const {
  return std::ranges::any_of(entries_, any_requires_grad, &Entry::value);
}

}  // namespace afterglow::torchscript

// Notices when something that was compiled in, such as a weight, has changed.
#pragma once

#include <ATen/core/ivalue.h>

#include <optional>
#include <vector>

#include "base/fingerprint.h"

namespace afterglow::torchscript {

/// It keeps no module alive. A tensor counts as changed when it is replaced, when PyTorch counts a
/// write to it, or when its Fingerprint differs.
class Watch {
 public:
  /// An attribute of a module.
  void add(const c10::intrusive_ptr<c10::ivalue::Object>& owner, size_t slot);
  /// A constant of a graph, or an argument that is neither a tensor nor a list of them.
  void add(const c10::IValue& value);

  bool has_changed() const;
  bool requires_grad() const;

 private:
  struct Contents {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;  // so that no other gets its address
    Fingerprint fingerprint;
  };

  struct Entry {
    c10::WeakIValue held;  // the owner, or without a slot the value
    std::optional<size_t> slot;
    size_t digest;
    std::optional<Contents> contents;  // if the value is held, and is a tensor

    c10::IValue value() const;
    bool has_changed() const;
  };

  std::vector<Entry> entries_;
};

/// Equal for values that compile to the same code, as long as their tensors' bytes stay the same.
size_t digest_of(const c10::IValue& value);

}  // namespace afterglow::torchscript

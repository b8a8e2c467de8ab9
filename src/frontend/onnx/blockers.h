// What keeps a model from being compiled.
#pragma once

#include <set>

#include "base/error.h"
#include "frontend/onnx/proto.h"

namespace afterglow::onnx {

struct Blocker {
  /// An operator's type, or "input" or "output".
  std::string op;
  std::string node;
  std::string reason;

  auto operator<=>(const Blocker&) const = default;
};

/// In the order in which they were found, and each node once.
class Blockers {
 public:
  void add(Blocker blocker);
  const std::vector<Blocker>& all() const { return all_; }
  /// Throws BlockedError unless there is none.
  void require_none() const;

 private:
  std::vector<Blocker> all_;
  std::set<std::pair<std::string, std::string>> nodes_;
};

class BlockedError : public UnsupportedError {
 public:
  explicit BlockedError(std::vector<Blocker> found);

  std::vector<Blocker> blockers;
};

/// What shows without importing, and so also behind a node that fails.
struct Survey {
  explicit Survey(const ModelProto& model);

  /// Of operators, opsets and types.
  Blockers blockers;
  bool is_random = false;
};

}  // namespace afterglow::onnx

// The precisions that a layer can have.
#pragma once

#include <optional>
#include <string>

#include "base/expr.h"

namespace afterglow {

enum class Precision : uint8_t {
  Float32,
  BFloat16,
  Float16,
  Int8,         // with fixed ranges if there is a calibration, or else each row by its own
  Int8Weights,  // these two are for linear layers only
  Int4Weights,
};

std::string_view to_string(Precision precision);

struct LayerReport {
  std::string name;
  Precision precision = Precision::Float32;
  /// Why it is not in the precision that was asked for, or how it is.
  std::string remark;
  Expr multiply_adds;
  int64_t weights = 0;
  bool suits_winograd = false;
  /// What it alone adds, if the calibration has measured that.
  std::optional<double> error;
};

}  // namespace afterglow

#include "base/precision.h"

#include "base/error.h"

namespace afterglow {

std::string_view to_string(Precision precision) {
  switch (precision) {
    case Precision::Float32: return "float32";
    case Precision::BFloat16: return "bfloat16";
    case Precision::Float16: return "float16";
    case Precision::Int8: return "int8";
    case Precision::Int8Weights: return "int8_weights";
    case Precision::Int4Weights: return "int4_weights";
  }
  unreachable();
}

}  // namespace afterglow

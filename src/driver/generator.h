// Makes a generator from a trace of one decoder step for one token.
#pragma once

#include "compiler/compiler.h"
#include "generate/generator.h"

namespace afterglow::driver {

struct Traces {
  /// Takes what generate/layout.h lists, without any axis for rows, and returns f32[token].
  graph::Graph step;
  /// The variants of a function from one input to the tensors of the source's cache.
  std::vector<graph::Graph> encoder;
  /// From a window's samples to the encoder's input.
  std::vector<graph::Graph> features;
  Attachments attachments;
};

struct Quantization {
  int64_t bits;
  /// Real inputs, which show what matters most to each layer.
  std::vector<generate::Request> calibration;
};

/// Without `quantization`, the options say the precision. The result has its own copy of the
/// weights. Throws UnsupportedError for a step that cannot take several tokens at once.
serving::Module build_generator(Traces traces, compiler::Options options,
                                const std::optional<Quantization>& quantization);

}  // namespace afterglow::driver

// A generator's compiled functions, as steps on sequences.
#pragma once

#include <span>
#include <vector>

#include "generate/cache.h"
#include "serving/module.h"

namespace afterglow::generate {

/// What an encoder has made of some inputs.
struct Sources {
  Cache cache;
  std::vector<Ints> slots;  // of each
};

/// A sequence, and which of the sources it attends to.
struct Row {
  Sequence sequence;
  size_t source = 0;
};

/// For the next token of some sequences.
struct Logits {
  std::span<float> of(size_t row) { return std::span(values).subspan(row * width, width); }
  void resize(size_t rows);

  size_t width;
  std::vector<float> values;
  /// The logarithm of each row's sum of exponentials.
  std::vector<float> normalizers;
};

/// Immutable, so any number of threads may use it at once.
class Network {
 public:
  /// The module must outlive it. Throws FormatError unless that has the functions of layout.h.
  Network(const serving::Module& module, int64_t context);

  int64_t vocabulary() const { return vocabulary_; }
  int64_t context() const { return context_; }
  /// Of one call of the encoder, or null if there is none.
  const runtime::Parameter* encoder_input() const;
  /// Likewise of what computes that from a recording.
  const runtime::Parameter* features_input() const;

  Cache new_cache() const;
  Sources new_sources() const;

  Array features(const Array& samples, runtime::Team team) const;
  /// Adds a source. The mask, which only tokens have, is 0 for those that nothing attends to.
  void encode(Sources& sources, const Array& input, const Ints& mask, runtime::Team team) const;

 private:
  friend class Decoder;

  const serving::Function* prefill_;
  const serving::Function* decode_;
  const serving::Function* encode_;
  const serving::Function* features_;
  int64_t vocabulary_;
  int64_t context_;
};

/// A network at work on one cache. A step that throws leaves its rows as they were.
class Decoder {
 public:
  /// `sources` is null without an encoder.
  Decoder(const Network& network, Cache& cache, const Sources* sources, runtime::Team team)
      : network_(&network), cache_(&cache), sources_(sources), team_(team) {}

  const Network& network() const { return *network_; }

  /// Appends tokens to a row. The logits after the last `wanted` of them go to `logits`, from its
  /// row `first` on.
  void prefill(Row& row, std::span<const int64_t> tokens, int64_t wanted, Logits& logits,
               size_t first) const;
  /// Appends one token to each row. Each `beams` neighbours have the same source.
  void decode(std::span<Row* const> rows, std::span<const int64_t> tokens, int64_t beams,
              Logits& logits) const;

 private:
  /// The inputs of a call up to the caches, with their shapes.
  using Numbers = std::vector<std::pair<Ints, Ints>>;

  void add_sources(Numbers& numbers, std::span<const size_t> sources, const Ints& batch) const;
  void call(const serving::Function& function, const Numbers& before, const Numbers& after,
            Logits& logits, size_t first, int64_t rows) const;

  const Network* network_;
  Cache* cache_;
  const Sources* sources_;
  runtime::Team team_;
};

}  // namespace afterglow::generate

// A model that generates, behind transformers' arguments. Python and the C API both call this.
#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "generate/speech.h"

namespace afterglow::generate {

/// The keys and values of one sequence, which a prompt that begins alike need not compute again.
struct Conversation {
  std::shared_ptr<const serving::Module> module;
  Cache cache;
  Sequence sequence;
  /// How many tokens of the latest prompt it had already.
  int64_t reused = 0;
  serving::Turns turns;
};

struct Request {
  /// Integers [row, position], or what the encoder takes for each row.
  Array inputs;
  std::optional<Array> attention_mask;
  std::optional<Array> decoder_input_ids;
  /// A JSON object.
  std::string settings;
  /// If null, the generator's own serves, which has what the last call for one row left.
  Conversation* conversation = nullptr;
  runtime::Team team;
  Hooks hooks;
};

struct Response {
  Settings settings;
  Found found;
  /// Of speech, for each row.
  std::vector<std::vector<Segment>> segments;
};

/// Any number of threads may use it at once. A call that throws leaves it usable.
class Generator {
 public:
  /// Throws FormatError unless the module is as layout.h says.
  explicit Generator(serving::Module module);

  const serving::Module& module() const { return *module_; }
  const Network& network() const { return network_; }
  std::unique_ptr<Conversation> new_conversation() const;
  /// The model's, with those of a JSON object in their place.
  Settings settings_for(std::string_view arguments) const;

  Response generate(const Request& request) const;
  /// f32[row, position, token], and 0 where the mask is.
  Array score(const Request& request) const;
  /// Appends tokens to a conversation, and gives the logits of the next.
  void feed(Conversation& conversation, std::span<const int64_t> tokens, std::span<float> logits,
            runtime::Team team) const;
  /// Of one channel of f32 samples, at the rate of the model's features.
  std::vector<Segment> transcribe(const Array& samples, std::string_view settings,
                                  runtime::Team team,
                                  const std::function<bool(const Segment&)>& on_segment = {}) const;

 private:
  struct Description {
    explicit Description(const serving::Module& module);

    int64_t context = 0;
    bool counts_padding = false;
    std::string config;
    std::map<std::string, std::string> languages;
  };

  struct Idle {
    std::mutex mutex;
    std::unique_ptr<Conversation> conversation;
  };

  void check(const Conversation& conversation) const;
  Found continue_conversation(Conversation& conversation, Prompt prompt, const Request& request,
                              const Settings& settings) const;
  Response transcribe_features(const Request& request, Settings settings) const;

  std::shared_ptr<const serving::Module> module_;
  Description description_;
  Network network_;
  mutable platform::PerProcess<Idle> idle_;
};

}  // namespace afterglow::generate

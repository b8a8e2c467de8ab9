#include "generate/network.h"

#include <algorithm>
#include <cmath>

#include "generate/layout.h"
#include "target/tuning.h"

namespace afterglow::generate {
namespace {

using runtime::Parameter;
using serving::Function;

const Function* find(const serving::Module& module, std::string_view name) {
  const auto found = std::ranges::find(module.functions, name, &Function::name);
  if (found == module.functions.end()) return nullptr;
  require<FormatError>(found->state.empty() && found->argument_count() > 0,
                       "function '{}' is not a generator's", name);
  return &*found;
}

/// Those of a step's inputs that are caches, with no slots.
std::vector<Array> empty_caches(const Function& step, bool are_written) {
  std::vector<Array> tensors;
  for (const Parameter& input : step.signature().inputs) {
    if (!is_float(input.type.dtype) || input.is_written != are_written) continue;
    const Shape& shape = input.type.shape;
    require<FormatError>(shape.size() == 3 && shape[0].is_constant() && shape[2].is_constant(),
                         "input '{}' is no cache", input.name);
    tensors.emplace_back(input.type.dtype, to_ints(replaced(shape, 1, 0)));
  }
  return tensors;
}

std::vector<Array> run(const Function& function, std::span<const Array> arguments,
                       runtime::Team team) {
  std::vector<TensorView> views(arguments.size());
  std::ranges::transform(arguments, views.begin(), &Array::view);
  serving::Invocation invocation(function, nullptr, views);
  std::vector<Array> results;
  std::vector<std::byte*> places;
  for (const Parameter& result : invocation.results()) {
    const std::optional<Ints> shape = invocation.shape_of(results.size());
    if (!shape) fail<FormatError>("function '{}' is not a generator's", function.name);
    places.push_back(results.emplace_back(result.type.dtype, *shape).view().data);
  }
  invocation.run({.outputs = places, .team = team});
  return results;
}

/// The slots of a sequence, and then one of its own again up to `width`.
void append_padded(Ints& table, const Ints& slots, int64_t width) {
  table.insert(table.end(), slots.begin(), slots.end());
  table.insert(table.end(), width - std::ssize(slots), slots.at(0));
}

/// A call whose sizes are those of the last need not lay out its memory again. A model is traced
/// for at least two keys.
int64_t table_width(int64_t length, int64_t context) {
  constexpr int64_t kGrain = 64;
  return std::max({std::min(round_up(length, kGrain).value(), context), length, int64_t{2}});
}

}  // namespace

void Logits::resize(size_t rows) {
  values.resize(rows * width);
  normalizers.resize(rows);
}

Network::Network(const serving::Module& module, int64_t context)
    : prefill_(find(module, kPrefill)),
      decode_(find(module, kDecode)),
      encode_(find(module, kEncode)),
      features_(find(module, kFeatures)),
      context_(context) {
  require<FormatError>(prefill_ != nullptr && decode_ != nullptr && prefill_->result_count() == 2,
                       "it lacks a generator's functions");
  const Shape& logits = prefill_->signature().outputs[0].type.shape;
  require<FormatError>(logits.size() == 2 && logits[1].is_constant() && logits[1].value() > 0,
                       "its logits have no fixed width");
  vocabulary_ = logits[1].value();
  // The trace may hold for fewer keys than the model has positions.
  const std::vector<Parameter>& inputs = prefill_->signature().inputs;
  require<FormatError>(inputs.size() > kSlots && inputs[kSlots].type.shape.size() == 1,
                       "it takes no slots");
  context_ = std::min(context, inputs[kSlots].type.shape[0].range().high);
}

const Parameter* Network::encoder_input() const {
  return encode_ != nullptr ? encode_->signature().inputs.data() : nullptr;
}

const Parameter* Network::features_input() const {
  return features_ != nullptr ? features_->signature().inputs.data() : nullptr;
}

Cache Network::new_cache() const { return Cache(empty_caches(*prefill_, true)); }

Sources Network::new_sources() const { return {Cache(empty_caches(*prefill_, false))}; }

Array Network::features(const Array& samples, runtime::Team team) const {
  return run(*features_, {&samples, 1}, team).at(0);
}

void Network::encode(Sources& sources, const Array& input, const Ints& mask,
                     runtime::Team team) const {
  std::vector<Array> arguments{input};
  if (!mask.empty()) arguments.push_back(Array::from(DType::I64, input.shape(), mask));
  const std::vector<Array> results = run(*encode_, arguments, team);
  require<FormatError>(!results.empty() && results.size() == sources.cache.tensors().size() &&
                           results[0].shape().size() == 3,
                       "the encoder does not fit the decoder");
  const int64_t length = results[0].shape()[1];
  const int64_t first = sources.cache.take(length);
  for (size_t i = 0; i < results.size(); ++i) {
    const Array& whole = sources.cache.tensors()[i];
    const Array place = whole.sliced({0, first, 0}, {1, 1, 1}, replaced(whole.shape(), 1, length));
    require<FormatError>(results[i].type() == place.type(), "the encoder does not fit the decoder");
    copy(results[i].view(), place.view());
  }
  Ints& slots = sources.slots.emplace_back();
  for (int64_t i = 0; i < length; ++i) {
    if (mask.empty() || mask.at(i) != 0) slots.push_back(first + i);
  }
}

void Decoder::prefill(Row& row, std::span<const int64_t> tokens, int64_t wanted, Logits& logits,
                      size_t first) const {
  const int64_t count = std::ssize(tokens);
  const int64_t start = std::ssize(row.sequence.slots);
  const int64_t first_slot = cache_->take(count);
  Ints slots = row.sequence.slots;
  const int64_t chunk = ceil_div(count, ceil_div(count, tuning::kTokensPerPrefill)).value();
  for (int64_t done = 0; done < count; done += chunk) {
    const int64_t end = std::min(done + chunk, count);
    const Ints own = axis_range(first_slot + done, first_slot + end);
    slots.insert(slots.end(), own.begin(), own.end());
    const int64_t width = table_width(std::ssize(slots), network_->context());
    const Ints rows{end - done};
    Numbers numbers{{{tokens.begin() + done, tokens.begin() + end}, rows},
                    {axis_range(start + done, start + end), rows},
                    {own, rows},
                    {{}, {width}}};
    append_padded(numbers[kSlots].first, slots, width);
    add_sources(numbers, {&row.source, 1}, {});
    const Ints results = axis_range(std::clamp(count - wanted, done, end) - done, end - done);
    call(*network_->prefill_, numbers, {{results, {std::ssize(results)}}}, logits, first,
         std::ssize(results));
    first += results.size();
  }
  row.sequence.tokens.insert(row.sequence.tokens.end(), tokens.begin(), tokens.end());
  row.sequence.slots = std::move(slots);
}

void Decoder::decode(std::span<Row* const> rows, std::span<const int64_t> tokens, int64_t beams,
                     Logits& logits) const {
  logits.resize(rows.size());
  if (sources_ == nullptr || beams > kMostRows) beams = 1;
  Ints slots;
  for (size_t i = 0; i < rows.size(); ++i) slots.push_back(cache_->take_for(i));
  for (size_t first = 0; first < rows.size(); first += kMostRows * beams) {
    const auto own = rows.subspan(first, std::min<size_t>(kMostRows * beams, rows.size() - first));
    const Ints outer{std::ssize(own) / beams};
    const Ints batch = sources_ == nullptr ? outer : joined(outer, {beams});
    int64_t longest = 0;
    for (const Row* row : own) longest = std::max(longest, std::ssize(row->sequence.slots) + 1);
    const int64_t width = table_width(longest, network_->context());
    Numbers numbers{{{}, batch}, {{}, batch}, {{}, batch}, {{}, joined(batch, {width})}};
    std::vector<size_t> sources;
    for (size_t i = first; i < first + own.size(); ++i) {
      numbers[kToken].first.push_back(tokens[i]);
      numbers[kPosition].first.push_back(std::ssize(rows[i]->sequence.slots));
      numbers[kSlot].first.push_back(slots[i]);
      append_padded(numbers[kSlots].first, joined(rows[i]->sequence.slots, {slots[i]}), width);
      if (i % beams == 0) sources.push_back(rows[i]->source);
    }
    add_sources(numbers, sources, outer);
    call(*network_->decode_, numbers, {}, logits, first, std::ssize(own));
  }
  for (size_t i = 0; i < rows.size(); ++i) {
    rows[i]->sequence.tokens.push_back(tokens[i]);
    rows[i]->sequence.slots.push_back(slots[i]);
  }
}

void Decoder::add_sources(Numbers& numbers, std::span<const size_t> sources,
                          const Ints& batch) const {
  if (sources_ == nullptr) return;
  int64_t width = 2;
  for (const size_t source : sources)
    width = std::max(width, std::ssize(sources_->slots.at(source)));
  Ints table;
  Ints lengths;
  for (const size_t source : sources) {
    append_padded(table, sources_->slots[source], width);
    lengths.push_back(std::ssize(sources_->slots[source]));
  }
  numbers.emplace_back(std::move(table), joined(batch, {width}));
  numbers.emplace_back(std::move(lengths), batch);
}

void Decoder::call(const Function& function, const Numbers& before, const Numbers& after,
                   Logits& logits, size_t first, int64_t rows) const {
  std::vector<Array> arguments;
  const auto add = [&](const Numbers& numbers) {
    for (const auto& [values, shape] : numbers)
      arguments.push_back(Array::from(DType::I64, shape, values));
  };
  add(before);
  const size_t caches = arguments.size();
  add(after);
  std::vector<TensorView> views(arguments.size());
  std::ranges::transform(arguments, views.begin(), &Array::view);
  std::vector<TensorView> tensors;
  for (const Array& tensor : cache_->tensors()) tensors.push_back(tensor.view());
  if (sources_ != nullptr) {
    for (const Array& tensor : sources_->cache.tensors()) tensors.push_back(tensor.view());
  }
  views.insert(views.begin() + static_cast<int64_t>(caches), tensors.begin(), tensors.end());

  serving::Invocation invocation(function, nullptr, views);
  const auto holds = [&](size_t result, int64_t count) {
    const std::optional<Ints> shape = invocation.shape_of(result);
    return shape && invocation.results()[result].type.dtype == DType::F32 &&
           numel(to_shape(*shape)) == count;
  };
  require<FormatError>(
      invocation.results().size() == 2 && holds(0, rows * network_->vocabulary()) && holds(1, rows),
      "function '{}' does not return logits", function.name);
  const std::span normalizers = std::span(logits.normalizers).subspan(first, rows);
  const std::array places{
      reinterpret_cast<std::byte*>(logits.values.data() + (first * logits.width)),
      reinterpret_cast<std::byte*>(normalizers.data())};
  invocation.run({.outputs = places, .team = team_, .keeps_inputs = false});
  require(std::ranges::none_of(normalizers, [](float x) { return std::isnan(x); }),
          "the model's logits are not finite: it has such weights or inputs, or it overflows in "
          "this precision");
}

}  // namespace afterglow::generate

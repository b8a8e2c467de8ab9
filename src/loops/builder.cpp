#include "loops/builder.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/buffer.h"
#include "base/error.h"
#include "target/tuning.h"

namespace afterglow::loops {

Builder::Builder(const Target& target, std::vector<Expr> sizes)
    : target_(&target),
      kernel_{.sizes = std::move(sizes),
              .first_task = Expr::symbol("@begin", {.low = 0}),
              .end_task = Expr::symbol("@end", {.low = 0}),
              .scratch_bytes = kAlignment} {}  // for the ScratchHeader

Kernel Builder::finish() && {
  kernel_.body = std::move(open_blocks_.front());
  verify(kernel_);
  return std::move(kernel_);
}

Value Builder::define(Type type, Operation operation) {
  open_blocks_.back().push_back({kernel_.ids, type, std::move(operation)});
  return {this, kernel_.ids++, type};
}

void Builder::emit(Operation operation) {
  open_blocks_.back().push_back({kNone, {}, std::move(operation)});
}

Block Builder::nested(const std::function<void()>& body) {
  open_blocks_.emplace_back();
  body();
  Block block = std::move(open_blocks_.back());
  open_blocks_.pop_back();
  return block;
}

// The sigil keeps these apart from the model's sizes in the text.
std::string Builder::fresh_name(std::string_view prefix) {
  return fmt::format("@{}{}", prefix, names_++);
}

std::vector<const Builder::VectorSymbol*> Builder::vector_symbols_in(const Expr& expr) const {
  std::vector<const VectorSymbol*> found;
  expr.mentions([&](const Atom& symbol) {
    const auto entry = vector_symbols_.find(&symbol);
    if (entry != vector_symbols_.end()) found.push_back(&entry->second);
    return false;
  });
  return found;
}

Value Builder::literal(DType dtype, Scalar value) {
  return define({dtype}, Literal{value.rounded_to(dtype)});
}

Value Builder::index(const Expr& expr) {
  const auto vectors = vector_symbols_in(expr);
  return define({DType::I64, vectors.empty() ? 1 : vectors[0]->lanes}, Evaluate{expr});
}

Expr Builder::bind(Value value, Range range) {
  const Expr symbol = Expr::symbol(fresh_name("x"), range);
  if (value.type.lanes > 1) vector_symbols_[symbol.as_symbol()] = {symbol, value.type.lanes, false};
  emit(Bind{symbol, value.id});
  return symbol;
}

Expr Builder::name(const Expr& expr, Range range) {
  return expr.is_constant() || expr.as_symbol() != nullptr ? expr : bind(index(expr), range);
}

Value Builder::apply(Fn fn, const std::vector<Value>& operands) {
  int lanes = 1;
  for (const Value& operand : operands) lanes = std::max(lanes, operand.type.lanes);
  std::vector<Id> ids;
  std::vector<DType> elements;
  for (const Value& operand : operands) {
    ids.push_back(splat(operand, lanes).id);
    elements.push_back(operand.type.element);
  }
  return define({result_type(fn, elements), lanes}, Apply{fn, std::move(ids)});
}

Value Builder::ldexp(Value value, Value exponent) {
  return define(value.type, Ldexp{value.id, exponent.id});
}

Value Builder::dot(Value sums, Value left, Value right) {
  return define(sums.type, Dot{sums.id, left.id, right.id});
}

Value Builder::convert(Value value, DType dtype) {
  if (value.type.element == dtype) return value;
  return define({dtype, value.type.lanes}, Cast{Cast::Kind::Convert, value.id});
}

Value Builder::bits(Value value, DType dtype) {
  const int64_t bytes = value.type.lanes * size_of(value.type.element);
  return define({dtype, static_cast<int>(bytes / size_of(dtype))},
                Cast{Cast::Kind::Bits, value.id});
}

Value Builder::splat(Value value, int lanes) {
  if (value.type.lanes == lanes) return value;
  return define({value.type.element, lanes}, Cast{Cast::Kind::Splat, value.id});
}

Value Builder::shuffle(Value first, Value second, std::vector<int> picks) {
  const Type type{first.type.element, static_cast<int>(picks.size())};
  return define(type, Shuffle{first.id, second.id, std::move(picks)});
}

Value Builder::any(Value mask) {
  return mask.type.lanes == 1 ? mask : define({DType::Bool}, Any{mask.id});
}

Value Builder::first_lane(Value value) {
  return value.type.lanes == 1 ? value : shuffle(value, value, {0});
}

Expr Builder::lane(int width, const Expr& active) {
  if (width == 1) return 0;
  const Expr symbol = Expr::counter(fresh_name("lane"), min(active, width));
  vector_symbols_[symbol.as_symbol()] = {symbol, width, true};
  emit(Bind{symbol, define({DType::I64, width}, LaneNumbers{}).id});
  return symbol;
}

Mask Builder::first_lanes(int width, const Expr& count) {
  if (always_le(width, count)) return {};
  const Value mask =
      define({DType::I32, width}, LaneNumbers{}) < convert(index(min(count, width)), DType::I32);
  if (count.is_constant())
    prefixes_[mask.id] = static_cast<int>(std::max<int64_t>(count.value(), 0));
  return mask;
}

Mask Builder::where_less(const Expr& a, const Expr& b, const Mask& mask) {
  return always_lt(a, b) ? mask : both(mask, index(a) < index(b));
}

Mask Builder::where_inside(const Expr& position, const Expr& size, const Mask& mask) {
  return where_less(position, size, where_less(-1, position, mask));
}

Pointer Builder::parameter(DType element, const Expr& size, bool read_only) {
  // Generators ask for a buffer when they first need it, which may be deep inside a loop.
  open_blocks_.front().push_back({kernel_.ids, {element}, Parameter{parameters_++}});
  return {kernel_.ids++, element, size, read_only};
}

Pointer Builder::scratch(DType element, const Expr& size) {
  const Value pointer = define({element}, Scratch{kernel_.scratch_bytes});
  kernel_.scratch_bytes += round_up(size * size_of(element), kAlignment);
  return {pointer.id, element, size, false};
}

Pointer Builder::memo() { return {define({DType::I64}, Scratch{0}).id, DType::I64, 1, false}; }

Pointer Builder::advance(const Pointer& pointer, const Expr& offset) {
  return {define({pointer.element}, Advance{pointer.id, offset}).id, pointer.element,
          pointer.size - offset, pointer.read_only};
}

Pointer Builder::choose(Value condition, const Pointer& if_true, const Pointer& if_false) {
  return {define({if_true.element}, Choose{condition.id, if_true.id, if_false.id}).id,
          if_true.element, min(if_true.size, if_false.size),
          if_true.read_only && if_false.read_only};
}

Builder::Address Builder::address(const Expr& offset) const {
  const auto vectors = vector_symbols_in(offset);
  if (vectors.empty()) return {offset, 1};
  const VectorSymbol& lane = *vectors[0];
  const std::optional<Expr> stride =
      vectors.size() == 1 && lane.is_lane ? offset.stride_of(lane.symbol) : std::nullopt;
  if (!stride || !stride->is_constant()) return {offset, lane.lanes};
  const Expr first = offset - *stride * lane.symbol;
  return {*stride == 1 ? first : offset, lane.lanes, stride->value(), first};
}

// Whole vectors cover the lanes' span, the last overlapping so that it ends where that does.
Value Builder::load_with_stride(const Pointer& pointer, const Address& from) {
  const int lanes = from.lanes;
  const int64_t span = ((lanes - 1) * std::abs(from.stride)) + 1;
  const int64_t lowest = from.stride < 0 ? 1 - span : 0;
  Value result;
  for (int64_t covered = 0; covered < span; covered += lanes) {
    const int64_t start = lowest + std::min(covered, span - lanes);
    const Value piece = define({pointer.element, lanes},
                               Load{pointer.id, from.first + start, kNone, pointer.read_only});
    std::vector<int> picks(lanes);
    for (int i = 0; i < lanes; ++i) {
      const int64_t place = (i * from.stride) - start;
      picks[i] = 0 <= place && place < lanes ? static_cast<int>(lanes + place) : i;
    }
    result = shuffle(covered == 0 ? piece : result, piece, std::move(picks));
  }
  return result;
}

Pointer Builder::never_empty(const Pointer& pointer) {
  const Mask has_elements = where_less(0, pointer.size);
  if (!has_elements) return pointer;
  constexpr int64_t kAfterMemo = sizeof(int64_t);  // where nothing is ever written
  const Value spare = define({pointer.element}, Scratch{kAfterMemo});
  return choose(*has_elements, pointer, {spare.id, pointer.element, pointer.size, true});
}

Value Builder::load(const Pointer& pointer, const Expr& offset, const Mask& mask) {
  const Address from = address(offset);
  const auto& [at, lanes, stride, first] = from;
  if (!mask && stride != 0 && stride != 1 && std::abs(stride) <= tuning::kMostShuffledStride)
    return load_with_stride(pointer, from);
  if (mask && lanes == 1) {  // any element will do, and that needs no branch
    return load(never_empty(pointer), max(min(at, pointer.size - 1), 0));
  }
  return define({pointer.element, lanes},
                Load{pointer.id, at, mask ? splat(*mask, lanes).id : kNone, pointer.read_only});
}

void Builder::store(const Pointer& pointer, const Expr& offset, Value value, const Mask& mask) {
  const Address to = address(offset);
  if (to.stride == 1 && mask && prefixes_.contains(mask->id) && !target_->has_mask_registers) {
    store_in_pieces(pointer, to.first, splat(value, to.lanes), prefixes_[mask->id]);
    return;
  }
  if (to.lanes > 1) {
    emit(Store{pointer.id, to.offset, splat(value, to.lanes).id,
               mask ? splat(*mask, to.lanes).id : kNone});
    return;
  }
  // An axis of size 1 drops out of an offset, and then only the first lane can be on.
  when(mask ? Mask(first_lane(*mask)) : Mask(),
       [&] { emit(Store{pointer.id, to.offset, first_lane(value).id, kNone}); });
}

void Builder::store_in_pieces(const Pointer& pointer, const Expr& first, Value value, int count) {
  for (int done = 0; done < count;) {
    std::vector<int> picks(std::bit_floor(static_cast<unsigned>(count - done)));
    std::iota(picks.begin(), picks.end(), done);
    emit(Store{pointer.id, first + done, shuffle(value, value, picks).id, kNone});
    done += static_cast<int>(picks.size());
  }
}

void Builder::prefetch(const Pointer& pointer, const Expr& offset) {
  emit(Prefetch{pointer.id, offset});
}

Variable Builder::variable(Value initial) {
  const Variable declared{define(initial.type, Declare{}).id, initial.type};
  assign(declared, initial);
  return declared;
}

Value Builder::read(const Variable& variable) { return define(variable.type, Read{variable.id}); }

void Builder::assign(const Variable& variable, Value value) {
  emit(Assign{variable.id, splat(value, variable.type.lanes).id});
}

void Builder::tasks(const Expr& count, const Body& body) {
  ensure(open_blocks_.size() == 1, "tasks are outermost");
  const Expr before = std::exchange(kernel_.tasks, kernel_.tasks + count);
  when(may_start_, [&] {
    partial_loop(count, max(kernel_.first_task - before, 0), min(kernel_.end_task - before, count),
                 [&](const Expr& task) { body(count == 1 ? 0 : task); });
  });
}

void Builder::loop(const Expr& extent, const Body& body) {
  if (extent == 1) {
    body(0);
  } else {
    partial_loop(extent, 0, extent, body);
  }
}

void Builder::partial_loop(const Expr& extent, const Expr& begin, const Expr& end,
                           const Body& body) {
  if (always_le(end, begin)) return;
  const Expr counter = Expr::counter(fresh_name("i"), extent);
  emit(For{counter, begin, end, nested([&] { body(counter); })});
}

void Builder::when(const Mask& condition, const std::function<void()>& body) {
  if (condition) {
    emit(If{condition->id, nested(body)});
  } else {
    body();
  }
}

void Builder::interleave(size_t count, const std::function<void(size_t)>& body) {
  std::vector<Block> strands;
  size_t longest = 0;
  while (strands.size() < count)
    longest = std::max(longest, strands.emplace_back(nested([&] { body(strands.size()); })).size());
  for (size_t i = 0; i < longest; ++i) {
    for (Block& strand : strands) {
      if (i < strand.size()) open_blocks_.back().push_back(std::move(strand[i]));
    }
  }
}

void Builder::check(Value failed, int number) { emit(Check{failed.id, number}); }

void Builder::check_first(Value failed, int number) {
  ensure(open_blocks_.size() == 1 && kernel_.tasks == 0, "the check comes before the tasks");
  check(failed, number);
  may_start_ = both(may_start_, ~failed);
}

void Builder::poll(const Expr& work, const Expr& total) {
  constexpr int64_t kQuick = int64_t{1} << 22;  // a tenth of a second, if each misses the cache
  if (!always_le(total, kQuick)) emit(Poll{work});
}

Value apply(Fn fn, std::initializer_list<Operand> operands) {
  Value typical;  // the last, because a select's first is its condition
  for (const Operand& operand : operands) {
    if (operand.value.builder != nullptr) typical = operand.value;
  }
  Builder* builder = typical.builder;
  if (builder == nullptr) unreachable("an operand is a value");
  std::vector<Value> values;
  for (const Operand& operand : operands) {
    const bool is_number = operand.value.builder == nullptr;
    values.push_back(is_number ? builder->literal(typical.type.element, operand.number)
                               : operand.value);
  }
  return builder->apply(fn, values);
}

}  // namespace afterglow::loops

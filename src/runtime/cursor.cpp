#include "runtime/cursor.h"

#include <cstring>

namespace afterglow::runtime {

const Instruction* Cursor::step(std::span<std::byte* const> addresses) {
  if (next_ == instructions_.size()) return nullptr;
  const Instruction* instruction = &instructions_[next_++];
  Sizes& sizes = *sizes_;
  if (const auto* loop = std::get_if<Loop>(instruction)) {
    sizes.values[sizes.position_of(*loop->counter.as_symbol())] = 0;
    if (sizes(loop->count) <= 0) next_ = loop->end + 1;
  } else if (const auto* end = std::get_if<EndLoop>(instruction)) {
    const auto& start = std::get<Loop>(instructions_[end->loop]);
    int64_t& counter = sizes.values[sizes.position_of(*start.counter.as_symbol())];
    if (counter + 1 < sizes(start.count) && sizes(end->again) > 0) {
      ++counter;
      next_ = end->loop + 1;
    }
  } else if (const auto* bind = std::get_if<Bind>(instruction)) {
    int64_t value = 0;
    std::memcpy(&value, addresses[bind->buffer], sizeof(value));
    sizes.bind(bind->symbol, value);
  } else if (const auto* check = std::get_if<Check>(instruction)) {
    sizes.check(check->condition);
  }
  return instruction;
}

void raise_fault(const Launch& launch, int32_t check) {
  const Fault& fault = launch.faults.at(check - 1);
  if (fault.is_index_error) throw IndexError(fault.message);
  throw Error(fault.message);
}

}  // namespace afterglow::runtime

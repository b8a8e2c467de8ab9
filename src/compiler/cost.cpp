#include "compiler/cost.h"

#include <algorithm>
#include <optional>
#include <vector>

namespace afterglow::compiler {
namespace {

using graph::Op;
using graph::Value;

/// Whether it changes its first operand in place, where its second says.
bool overwrites(Value node) {
  return node.is(Op::Update) || node.is(Op::Scatter) || node.is(Op::ScatterAdd) ||
         node.is(Op::ScatterMul) || node.is(Op::ScatterMax) || node.is(Op::ScatterMin);
}

/// How many elements of `value` the members use, if they pick some: an embedding reads only a few
/// rows of its table.
std::optional<Expr> elements_picked(Value value, std::span<const Value> members) {
  std::optional<Expr> total;
  for (const Value user : members) {
    if (std::ranges::count(user->operands, value) == 0) continue;
    if (user.operand(0) != value) return {};
    std::optional<Expr> picked;
    if (is_view(user) || user.is(Op::Convert)) picked = elements_picked(user, members);
    if (!picked && (user.is(Op::Slice) || user.is(Op::Gather))) picked = numel(user.shape());
    if (overwrites(user)) picked = 0;
    if (!picked) return {};
    total = total.value_or(0) + *picked;
  }
  return total;
}

Expr bytes_read(Value value, std::span<const Value> members) {
  const Expr all = numel(value.shape());
  const std::optional<Expr> picked = elements_picked(value, members);
  return (picked ? min(*picked, all) : all) * size_of(value.dtype());
}

/// A tile of p by q points gives (p - 2) by (q - 2) results, which would take 9 products each.
double winograd_share(Value convolution) {
  const auto along = [&](int64_t axis) {
    const auto points = static_cast<double>(convolution.operand(1).size(axis).value());
    return points / (3 * (points - 2));
  };
  return along(1) * along(2);
}

/// That of the first dot product. The code is asked because the target has the last word on how
/// narrow operands are multiplied. `elements` collects the type of each value.
std::optional<Arithmetic> dot_arithmetic(const loops::Block& block, std::vector<DType>& elements) {
  for (const auto& [id, type, operation] : block) {
    if (id != loops::kNone) elements[id] = type.element;
    if (const auto* dot = std::get_if<loops::Dot>(&operation)) {
      if (elements[dot->left] == DType::BF16) return Arithmetic::BFloat16;
      if (elements[dot->left] == DType::I16) return Arithmetic::Int16;
      return type.element == DType::I16 ? Arithmetic::Int4 : Arithmetic::Int8;
    }
    std::optional<Arithmetic> inner;
    if (const auto* loop = std::get_if<loops::For>(&operation))
      inner = dot_arithmetic(loop->body, elements);
    if (const auto* branch = std::get_if<loops::If>(&operation))
      inner = dot_arithmetic(branch->body, elements);
    if (inner) return inner;
  }
  return {};
}

}  // namespace

Cost cost_of(std::span<const Value> members, std::span<const Value> reads,
             std::span<const Value> results, const loops::Kernel* code) {
  Cost cost;
  for (const Value result : results)
    cost.bytes += byte_size((overwrites(result) ? result.operand(1) : result).type());
  for (const Value read : reads) cost.bytes += bytes_read(read, members);
  for (const Value member : members) {
    const Expr count = multiply_adds(member);
    if (count == 0) continue;
    cost.multiply_adds += count;
    if (member.is(Op::WinogradConv)) cost.performed = winograd_share(member);
    if (member.dtype() == DType::F64) cost.arithmetic = Arithmetic::Float64;
  }
  if (code != nullptr && cost.multiply_adds != 0) {
    std::vector<DType> elements(code->ids);
    cost.arithmetic = dot_arithmetic(code->body, elements).value_or(cost.arithmetic);
  }
  return cost;
}

}  // namespace afterglow::compiler

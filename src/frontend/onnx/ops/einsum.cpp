// Einsum, as one matrix product for each operand after the first.
#include <algorithm>
#include <ranges>

#include "frontend/onnx/operators.h"
#include "frontend/onnx/ops/products.h"

namespace afterglow::onnx {
namespace {

/// A letter's code, or for an axis of the ellipsis its negative position from the end.
using Labels = Ints;

bool has(const Labels& labels, int64_t label) { return std::ranges::count(labels, label) > 0; }

Labels filtered(Labels labels, const auto& is_kept) {
  std::erase_if(labels, [&](int64_t label) { return !is_kept(label); });
  return labels;
}

/// The ellipsis stands for so many axes.
Labels parse(std::string_view term, int64_t unnamed) {
  Labels labels;
  while (!term.empty()) {
    const bool is_ellipsis = term.starts_with("...") && !has(labels, -1);
    require(is_ellipsis || std::isalpha(static_cast<unsigned char>(term[0])) != 0,
            "the equation is not valid");
    labels = joined(labels, is_ellipsis ? axis_range(-unnamed, 0) : Ints{term[0]});
    term.remove_prefix(is_ellipsis ? 3 : 1);
  }
  return labels;
}

struct Factor {
  Value x;
  Labels labels;

  int64_t axis_of(int64_t label) const { return std::ranges::find(labels, label) - labels.begin(); }

  Value in_order(const Labels& order) const {
    Ints axes;
    for (const int64_t label : order) axes.push_back(axis_of(label));
    return transpose(x, axes);
  }

  Factor without_repeats(const Operation& op) const {
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      const int64_t first = axis_of(labels[axis]);
      if (first == axis) continue;
      const Value square = op.broadcaster().with_size(x, axis, x.size(first));
      const Value diagonal = op.apply(
          "aten::diagonal",
          {{"self", square}, {"offset", Expr(0)}, {"dim1", Expr(first)}, {"dim2", Expr(axis)}});
      Labels rest = labels;
      rest.erase(rest.begin() + axis);
      return Factor{move_axis(diagonal, diagonal.rank() - 1, first), rest}.without_repeats(op);
    }
    return *this;
  }

  Factor summed_to(const Labels& needed) const {
    Ints axes;
    for (const int64_t label : labels) {
      if (!has(needed, label)) axes.push_back(axis_of(label));
    }
    return {axes.empty() ? x : remove_axes(sum(x, axes), axes),
            filtered(labels, std::bind_front(has, needed))};
  }
};

Factor contracted(const Operation& op, Factor a, Factor b, const Labels& needed) {
  a = a.summed_to(joined(needed, b.labels));
  b = b.summed_to(joined(needed, a.labels));
  const Labels batch =
      filtered(a.labels, [&](int64_t i) { return has(b.labels, i) && has(needed, i); });
  const Labels inner = filtered(a.labels, [&](int64_t i) { return !has(needed, i); });
  const Labels rows = filtered(a.labels, [&](int64_t i) { return !has(b.labels, i); });
  const Labels columns = filtered(b.labels, [&](int64_t i) { return !has(a.labels, i); });
  const auto sizes = [](const Factor& factor, const Labels& labels) {
    Shape shape;
    for (const int64_t label : labels) shape.push_back(factor.x.size(factor.axis_of(label)));
    return shape;
  };
  const Shape depth = op.broadcaster().common_shape(sizes(a, inner), sizes(b, inner));
  const auto matrices = [&](const Factor& factor, const Labels& own) {
    const Shape outer = sizes(factor, joined(batch, own));
    const Value x = op.broadcaster().fitted(factor.in_order(joined(joined(batch, own), inner)),
                                            joined(outer, depth));
    return reshape(broadcast(x, joined(outer, depth)),
                   joined(sizes(factor, batch), {numel(sizes(factor, own)), numel(depth)}));
  };
  const Value right = matrices(b, columns);
  const Value y =
      product(op, matrices(a, rows), swap_axes(right, right.rank() - 2, right.rank() - 1));
  return {reshape(y, joined(trimmed(y.shape(), 0, 2), joined(sizes(a, rows), sizes(b, columns)))),
          joined(batch, joined(rows, columns))};
}

Value einsum(const Operation& op) {
  constexpr size_t kLongest = 1024;
  std::string equation = op.text("equation");
  std::erase(equation, ' ');
  require(equation.size() <= kLongest, "the equation is longer than {} characters", kLongest);
  const size_t arrow = equation.find("->");
  std::vector<Factor> factors;
  Labels all;
  // The last comma makes an empty left side one term.
  for (std::string left = equation.substr(0, arrow) + ','; !left.empty();
       left.erase(0, left.find(',') + 1)) {
    const std::string term = left.substr(0, left.find(','));
    const Value x = widened(op[factors.size()]);
    const Labels labels = parse(term, x.rank() - std::ssize(parse(term, 0)));
    require(std::ssize(labels) == x.rank(), "'{}' does not fit shape {}", term, x.shape());
    all = joined(all, labels);
    factors.push_back(Factor{x, labels}.without_repeats(op));
  }
  const int64_t unnamed = all.empty() ? 0 : std::max<int64_t>(-std::ranges::min(all), 0);
  Labels result = filtered(
      all, [&](int64_t label) { return label > 0 && std::ranges::count(all, label) == 1; });
  std::ranges::sort(result);
  result = arrow == std::string::npos ? joined(axis_range(-unnamed, 0), result)
                                      : parse(equation.substr(arrow + 2), unnamed);
  for (const int64_t label : result)
    require(has(all, label) && std::ranges::count(result, label) == 1,
            "the equation's result is not valid");

  Factor total = factors[0];
  for (size_t next = 1; next < factors.size(); ++next) {
    Labels needed = result;
    for (const Factor& later : factors | std::views::drop(next + 1))
      needed = joined(needed, later.labels);
    total = contracted(op, total, factors[next], needed);
  }
  return convert(total.summed_to(result).in_order(result), op[0].dtype());
}

}  // namespace

void define_einsum(Operators& operators) { operators.define("Einsum", einsum); }

}  // namespace afterglow::onnx

// Matrix products and distances between rows.
#include "frontend/aten/promotion.h"

namespace afterglow::aten {
namespace {

void require_same_dtype(Value a, Value b) {
  require(a.dtype() == b.dtype(), "expected equal dtypes, got {} and {}", long_name(a.dtype()),
          long_name(b.dtype()));
}

/// torch.matmul, with a widened result.
Value product(Value a, Value b) {
  require_same_dtype(a, b);
  require(a.rank() > 0 && b.rank() > 0, "both arguments need at least 1 dimension");
  const Value y = matmul(widened(a.rank() == 1 ? insert_axis(a, 0) : a),
                         widened(b.rank() == 1 ? insert_axis(b, 1) : b));
  Ints added;
  if (a.rank() == 1) added.push_back(y.rank() - 2);
  if (b.rank() == 1) added.push_back(y.rank() - 1);
  return remove_axes(y, added);
}

/// For operators such as mm and bmm, which fix the ranks and do not broadcast.
Value exact_product(Value a, Value b, int64_t rank_a, int64_t rank_b) {
  require(a.rank() == rank_a && b.rank() == rank_b && (rank_a < 3 || a.size(0) == b.size(0)),
          "shapes {} and {} cannot be multiplied", a.shape(), b.shape());
  return product(a, b);
}

Definition plain(int64_t rank_a, int64_t rank_b) {
  return [=](const Call& c) {
    return convert(exact_product(c.self(), c[1].value(), rank_a, rank_b), c.self().dtype());
  };
}

/// beta * self + alpha * product. With beta 0, not even a NaN in self counts.
Definition with_addend(int64_t rank_a, int64_t rank_b) {
  return [=](const Call& c) {
    require_same_dtype(c.self(), c[1].value());
    const Value y = exact_product(c[1].value(), c[2].value(), rank_a, rank_b) * c["alpha"].scalar();
    const Value addend = broadcast(widened(c.self()), y.shape());
    return convert(c["beta"].number() == 0 ? y : y + addend * c["beta"].scalar(), c.self().dtype());
  };
}

Value linear(const Call& c) {
  const Value weight = c["weight"].value();
  require(weight.rank() == 1 || weight.rank() == 2, "the weight must have 1 or 2 dimensions");
  const Value y = product(c.self(), swap_axes(weight, 0, weight.rank() - 1));
  return convert(c["bias"] ? y + convert(c["bias"].value(), y.dtype()) : y, c.self().dtype());
}

Value distances(const Call& c, Value a, Value b) {
  const Argument norms = c.run("aten::norm", {{"self", a - b}, {"p", c["p"]}, {"dim", Expr(-1)}});
  return convert(norms.value(), c.self().dtype());
}

Value pairwise_distances(const Call& c) {
  const Value x = floating(c.self());
  Ints firsts;
  Ints seconds;
  for (int64_t row = 0; row < x.size(0).value(); ++row) {
    seconds = joined(std::move(seconds), axis_range(row + 1, x.size(0).value()));
    firsts.resize(seconds.size(), row);
  }
  const auto rows = [&](const Ints& numbers) {
    return gather(
        x, {c.graph().add_constant(Array::from(DType::I64, {std::ssize(numbers)}, numbers))});
  };
  return distances(c, rows(firsts), rows(seconds));
}

}  // namespace

void define_products(Library& library) {
  library.define("matmul linalg_matmul", [](const Call& c) {
    return convert(product(c.self(), c[1].value()), c.self().dtype());
  });
  library.define("dot", plain(1, 1));
  library.define("mv", plain(2, 1));
  library.define("mm", plain(2, 2));
  library.define("bmm", plain(3, 3));
  library.define("addmv", with_addend(2, 1));
  library.define("addmm", with_addend(2, 2));
  library.define("baddbmm", with_addend(3, 3));
  library.define("linear", linear);
  library.define("_int_mm", [](const Call& c) {
    return exact_product(convert(c.self(), DType::I32), convert(c[1].value(), DType::I32), 2, 2);
  });
  library.define("_weight_int8pack_mm", [](const Call& c) {
    const Value x = widened(c.self());
    const Value y = exact_product(x, convert(swap_axes(c[1].value(), 0, 1), x.dtype()), 2, 2);
    return convert(y * convert(c[2].value(), x.dtype()), c.self().dtype());
  });
  library.define("_cdist_forward", [](const Call& c) {
    c.ignore({"compute_mode"});
    const Value a = floating(c.self());
    const Value b = floating(c[1].value());
    return distances(c, insert_axis(a, a.rank() - 1), insert_axis(b, b.rank() - 2));
  });
  library.define("_pdist_forward", pairwise_distances);
}

}  // namespace afterglow::aten

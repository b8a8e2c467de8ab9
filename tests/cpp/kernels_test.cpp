// Each generator against the interpreter, on every target, at sizes that leave remainders.
#include "support.h"

namespace afterglow::test {
namespace {

struct Case {
  std::string name;
  std::string text;
  std::vector<Ints> size_values{{}};
};

const std::vector<Ints> kLengths{{1}, {5}, {16}, {67}};

std::string matmul(std::string_view a, std::string_view b, std::string_view dtype = "f32") {
  return fmt::format(R"(
    %a = input : {2}[{0}]
    %b = input : {2}[{1}]
    %p = matmul %a, %b
    %other = constant [1] : {2}[]
    %y = max %p, %other
    %z = add %y, %p
    return %z)",
                     a, b, dtype);
}

std::string conv(std::string_view x, std::string_view w, std::string_view attributes) {
  return fmt::format(
      "%x = input : f32[{}]\n%w = input : f32[{}]\n%y = conv %x, %w {}\n%z = abs %y\nreturn %z", x,
      w, attributes);
}

std::string unary(std::string_view type, std::string_view op, std::string_view attributes = "") {
  return fmt::format("%x = input : {}\n%y = {} %x {}\nreturn %y", type, op, attributes);
}

std::string attention(std::string_view queries, std::string_view keys, int depth, int features,
                      std::string_view bias) {
  return fmt::format(R"(
    %q = input : f32[2, {0}, {2}]
    %k = input : f32[2, {1}, {2}]
    %v = input : f32[2, {1}, {3}]
    %mask = input : bool[{4}]
    %scale = constant [0.4] : f32[]
    %never = constant [-inf] : f32[]
    %bias = select %mask, %scale, %never
    %zero = constant [0] : f32[]
    %y = attention %q, %k, %v, %scale, %zero, %bias
    %z = transpose %y axes=[1, 0, 2]
    return %z)",
                     queries, keys, depth, features, bias);
}

std::string rows(std::string_view type) {
  return fmt::format(R"(
    %x = input : {}
    %offset = constant [30] : f32[]
    %epsilon = constant [1e-2] : f32[]
    %far = add %x, %offset
    %y = normalize %far, %epsilon
    %z = softmax %y
    return %z)",
                     type);
}

std::string planes_last(std::string_view planes, std::string_view length, std::string_view dtype) {
  return fmt::format(R"(
    %x = input : f32[2, {0}, {1}]
    %limit = input : f32[1, {0}, 1]
    %low = min %x, %limit
    %narrow = convert %low dtype={2}
    %y = transpose %narrow axes=[0, 2, 1]
    return %y)",
                     planes, length, dtype);
}

Case with_n(std::string name, const std::string& text) {
  return {std::move(name), "size n in [1, 200]\n" + text, kLengths};
}

std::vector<Case> cases() {
  const std::string same3 = "starts=[1, 1] steps=[1, 1] dilations=[1, 1] window=[3, 3]";
  return {
      {"two_planes", planes_last("2", "35", "f64")},
      {"three_planes", planes_last("3", "64", "bf16")},
      with_n("four_planes", planes_last("4", "n", "bool")),
      {"limits_with_and_without_nan", R"(
        %x = input : f32[5, 3]
        %low = constant [-0.5, 0, -inf] : f32[1, 3]
        %high = constant [0.5, nan, 0] : f32[1, 3]
        %root = sqrt %x
        %a = max %root, %low
        %b = min %x, %high
        return %a, %b)"},
      {"matmul_scalar", matmul("1, 1", "1, 1")},
      {"matmul_vector", matmul("1, 70", "70, 131")},
      {"matmul_column", matmul("13, 9", "9, 1")},
      {"matmul_blocks", matmul("125, 7", "7, 81")},
      {"matmul_slabs", matmul("8, 2051", "2051, 19")},
      {"matmul_panels_outermost", matmul("7, 600", "600, 260")},
      {"matmul_batches_broadcast", matmul("3, 1, 5, 6", "1, 2, 6, 17")},
      {"matmul_f64", matmul("9, 10", "10, 21", "f64")},
      {"matmul_i32", matmul("9, 10", "10, 21", "i32")},
      with_n("matmul_symbolic_rows", matmul("2, n, 9", "1, 9, 20")),
      with_n("matmul_symbolic_everything", matmul("2, n, n", "2, n, n")),

      {"conv_pointwise",
       conv("2, 5, 3, 17", "19, 17, 1, 1",
            "shape=[3, 2] starts=[0, 0] steps=[2, 2] dilations=[1, 1] window=[1, 1]")},
      {"conv_padded", conv("2, 5, 7, 17", "21, 17, 3, 3", "shape=[5, 7] " + same3)},
      {"conv_slabs", conv("1, 3, 3, 130", "5, 130, 3, 3", "shape=[3, 3] " + same3)},
      {"conv_few_channels",
       conv("1, 12, 9, 3", "8, 3, 5, 4",
            "shape=[6, 3] starts=[2, 1] steps=[2, 3] dilations=[1, 2] window=[5, 4]")},
      {"conv_grouped", conv("1, 4, 5, 48", "15, 16, 3, 3", "shape=[4, 5] " + same3)},
      {"conv_3d", conv("1, 3, 4, 2, 16", "3, 16, 2, 3, 1",
                       "shape=[4, 2, 2] starts=[1, 1, 0] steps=[1, 2, 1] dilations=[1, 1, 1] "
                       "window=[2, 3, 1]")},
      with_n("conv_symbolic", conv("2, 3, n, 16", "5, 16, 3, 3", "shape=[3, n] " + same3)),

      {"conv_groups_of_few_channels", conv("1, 9, 7, 12", "15, 4, 3, 3", "shape=[9, 7] " + same3)},
      {"matmul_groups_and_slabs", matmul("20, 700", "700, 530")},
      {"depthwise", conv("2, 4, 29, 19", "19, 1, 3, 3", "shape=[4, 29] " + same3)},
      {"depthwise_multiplier",
       conv("1, 9, 9, 3", "6, 1, 5, 5",
            "shape=[5, 5] starts=[2, 2] steps=[2, 2] dilations=[1, 1] window=[5, 5]")},
      {"depthwise_long_window",
       conv("1, 40, 5", "5, 1, 31", "shape=[40] starts=[15] steps=[1] dilations=[1] window=[31]")},
      with_n("depthwise_symbolic", conv("1, 2, n, 5", "5, 1, 3, 3", "shape=[2, n] " + same3)),
      {"max_pool",
       unary("f32[1, 7, 22, 21]", "max_pool",
             "shape=[4, 12] starts=[1, 1] steps=[2, 2] dilations=[1, 1] window=[3, 3]")},
      {"sum_pool_one_channel", unary("i32[2, 6, 9, 1]", "sum_pool", "shape=[6, 9] " + same3)},

      {"reduce_inner", unary("f32[3, 5, 150]", "reduce_max", "axes=[0, 2]")},
      {"reduce_outer", unary("f32[300, 2, 19]", "reduce_sum", "axes=[0]")},
      {"reduce_outer_wide", unary("f32[5, 256]", "reduce_max", "axes=[0]")},
      {"reduce_long", unary("f32[40001]", "reduce_sum", "axes=[0]")},
      {"reduce_bool", unary("bool[4, 3]", "reduce_min", "axes=[1]")},
      {"reduce_prod", unary("i64[5, 7]", "reduce_prod", "axes=[1]")},
      with_n("reduce_symbolic", unary("f32[n, 2, n]", "reduce_sum", "axes=[2]")),
      {"rows", rows("f32[3, 83]")},
      {"rows_of_one", rows("f32[3, 1]")},
      with_n("rows_symbolic", rows("f32[2, n]")),
      with_n("row_scales", R"(
        %x = input : f32[2, 3, n]
        %terms = input : f32[2, 3, n]
        %positive = abs %x
        %zeros = sub %x, %x
        %with_sum = row_scales %x, %terms
        %from_zero = row_scales %positive
        %least = row_scales %zeros
        return %with_sum, %from_zero, %least)"),

      {"attention", attention("70", "13", 19, 21, "1, 13, 70")},
      {"attention_one_query", attention("1", "9", 16, 70, "2, 9, 1")},
      {"attention_masked_queries", attention("9", "1", 1, 1, "1, 1, 9")},
      with_n("attention_symbolic", attention("n", "n", 8, 16, "1, n, n")),

      {"narrowing_with_one_lane_left", R"(
        %x = input : i64[17]
        %words = convert %x dtype=i32
        %halves = convert %x dtype=bf16
        %bytes = convert %x dtype=i8
        return %words, %halves, %bytes)"},
      with_n("scatter", R"(
        %x = input : f32[5, 19]
        %rows = input : f32[n, 19]
        %i = input : i64[n]
        %set = scatter %x, %rows, %i
        %added = scatter_add %set, %rows, %i
        %y = neg %added
        %multiplied = scatter_mul %x, %rows, %i
        %most = scatter_max %x, %rows, %i
        %least = scatter_min %x, %rows, %i
        return %set, %y, %multiplied, %most, %least)"),
      with_n("sums_and_sorting", R"(
        %x = input : i32[3, n]
        %sums = cumulative_sum %x
        %order = argsort %x
        %y = input : f32[2, n]
        %logs = log %y
        %with_nans = argsort %logs
        %products = cumulative_prod %y
        %records = cumulative_max %logs
        return %sums, %order, %with_nans, %products, %records)"),
      {"sample_sum", R"(
        %x = input : f32[5, 3, 2, 19]
        %plan = input : i64[40, 3]
        %steps = input : f32[40, 6]
        %lattice = convert %steps dtype=bf16
        %exact = convert %lattice dtype=f32
        %y = sample_sum %x, %plan, %exact
        return %y)"},
      {"long_row", unary("f32[20003]", "neg")},
      {"transposed_copy", unary("i8[3, 19, 21]", "transpose", "axes=[0, 2, 1]")},
      with_n("gather", R"(
        %table = input : f32[5, 5, 19]
        %i = input : i64[n]
        %rows = gather %table, %i
        %flat = reshape %table shape=[5, 95]
        %elements = gather %flat, %i, %i
        return %rows, %elements)"),
      with_n("pad_and_concat", R"(
        %x = input : f16[3, n]
        %fill = constant [2] : f16[]
        %padded = pad %x, %fill shape=[3, n + 20] starts=[0, 17]
        %y = concat %padded, %x axes=[1]
        %z = convert %y dtype=f32
        return %z)"),
      {"a_product_that_is_empty_at_its_typical_size",
       R"(
        size n in [1, 100] ~ 1
        %x = input : f32[n, 3]
        %a = slice %x shape=[n/2, 3] starts=[0, 0] steps=[2, 1]
        %t = transpose %a axes=[1, 0]
        %y = matmul %a, %t
        return %y)",
       {{1}, {9}}},
      {"outputs_that_need_copies", R"(
        %x = input : f32[5]
        %c = constant [1, 2] : i16[2]
        %y = neg %x
        %z = abs %y
        return %x, %c, %y, %y, %z)"},
  };
}

using Kernels = testing::TestWithParam<Case>;

TEST_P(Kernels, MatchTheInterpreter) {
  expect_compiled_matches(GetParam().text, GetParam().size_values);
}

INSTANTIATE_TEST_SUITE_P(, Kernels, testing::ValuesIn(cases()),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace afterglow::test

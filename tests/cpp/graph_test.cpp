#include "graph/builders.h"
#include "graph/verify.h"
#include "interpreter/interpreter.h"
#include "support.h"

namespace afterglow::test {
namespace {

using namespace graph;

constexpr const char* kExample = R"(size n in [1, 512]
%x = input : f32[n, 2]
%0 = constant [0.1, -inf] : f32[1, 2]
%1 = max %x, %0 : f32[n, 2]
%2 = slice %1 shape=[((n + 1)/2), 2] starts=[0, 1] steps=[2, -1] : f32[((n + 1)/2), 2]
%3 = convert %2 dtype=f64 : f64[((n + 1)/2), 2]
return %3, %x
)";

TEST(Text, ParsesBackToTheSameText) { EXPECT_EQ(print(parse(kExample)), kExample); }

TEST(Text, AllowsCommentsBlankLinesAndWindowsLineEnds) {
  EXPECT_EQ(
      print(parse("# a graph\r\n\r\n  %x = input : i8[]\r\n%y=neg %x # negated\r\nreturn %y")),
      "%x = input : i8[]\n%0 = neg %x : i8[]\nreturn %0\n");
}

TEST(Text, ErrorsNameTheLineAndTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"%y = frobnicate %x", "line 2: unknown operation 'frobnicate'"},
      {"%y = add %x, %z", "%z is not defined"},
      {"%x = neg %x", "%x is defined twice"},
      {"%y = neg %x : f32[4]", "%y is f32[2, 3], not f32[4]"},
      {"%y = reshape %x shape=[5]", "another number of elements"},
      {"%y = reshape %x shape=[m]", "size m is not declared"},
      {"%y = transpose %x axes=[0, 0]", "axis 0 appears twice"},
      {"%y = slice %x shape=[2, 3] starts=[0, 1] steps=[1, 1]", "outside axis 1"},
      {"%y = matmul %x, %x", "the inner sizes differ"},
      {"%y = and %x, %x", "not defined for float32"},
      {"%y = constant [1, 2] : f32[3]", "2 values do not fill f32[3]"},
      {"%y = neg %x colour=[1]", "unknown attribute 'colour'"},
      {"%y = reshape %x shape=[" + std::string(100, '('), "nested more than"},
      {"", "no return statement"},
  };
  for (const auto& [line, message] : cases) {
    EXPECT_THAT([&] { parse("%x = input : f32[2, 3]\n" + line); }, fails_with(message));
  }
}

TEST(Text, DamagedTextParsesOrIsRefused) {
  Random random(2);
  int refused = 0;
  for (int i = 0; i < 1000; ++i) {
    std::string text = kExample;
    text[random.between(0, std::ssize(text) - 1)] = static_cast<char>(random.between(0, 127));
    try {
      verify(parse(text));
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 500);
}

TEST(Tables, FollowTheirEnumerations) {
  for (const FnInfo& row : all_functions()) EXPECT_EQ(&info(row.fn), &row);
  for (int i = 0; i <= static_cast<int>(Op::Reread); ++i) {
    EXPECT_EQ(parse_op(to_string(static_cast<Op>(i))), static_cast<Op>(i));
  }
}

TEST(Verify, RefusesASizeFromAnotherGraph) {
  Graph graph;
  const Value x = graph.add_input("x", {DType::F32, {1}});
  graph.add_output(graph.add(Op::Broadcast, {x}, {.shape = {Expr::symbol("stranger", {1, 4})}}));
  EXPECT_THAT([&] { verify(graph); }, fails_with<InternalError>("size symbol is declared"));
}

TEST(Rewrite, VisitsTheNodesThatARuleMakes) {
  Graph graph = parse("%x = input : f32[2]\n%y = exp %x\nreturn %y");
  graph.rewrite([](Value node) -> Value {
    if (node.is(Fn::Exp)) return log(node.operand(0));
    return node.is(Fn::Log) ? tanh(node.operand(0)) : Value();
  });
  verify(graph);
  EXPECT_EQ(print(graph), "%x = input : f32[2]\n%0 = tanh %x : f32[2]\nreturn %0\n");
}

TEST(Interpreter, ConvolvesByHand) {
  const Graph graph = parse(R"(
    %x = constant [1, 2, 3, 4] : f32[1, 4, 1]
    %w = constant [10, 1] : f32[1, 1, 2]
    %y = conv %x, %w shape=[3] starts=[1] steps=[2] dilations=[1] window=[2]
    return %y)");
  EXPECT_THAT(interpreter::run(graph, {})[0].values<double>(), testing::ElementsAre(1, 23, 40));
}

}  // namespace
}  // namespace afterglow::test

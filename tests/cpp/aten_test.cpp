// How the importer treats names, arguments, views and writes. The operators' values are checked
// against PyTorch itself, in tests/python.
#include "frontend/aten/importer.h"
#include "interpreter/interpreter.h"
#include "support.h"

namespace afterglow::test {
namespace {

using aten::Argument;
using aten::Tensor;
using testing::ElementsAre;

class Aten : public testing::Test {
 protected:
  Tensor call(std::string_view name, const std::vector<aten::NamedArgument>& arguments) {
    return importer.call(name, arguments, {.layer = "block.0"}).tensor();
  }

  std::vector<Array> outputs(const std::vector<Tensor>& results) {
    const aten::Imported imported = std::move(importer).finish(results);
    writes = imported.graph.writes();
    places = imported.results;
    return interpreter::run(imported.graph,
                            std::array{Array::from<double>(DType::F32, {2, 2}, {1, 2, 3, 4})});
  }

  aten::Importer importer;
  Tensor x = importer.input("x", {DType::F32, {2, 2}});
  graph::Writes writes;
  std::vector<aten::Imported::Result> places;
};

TEST_F(Aten, AWriteThroughAViewReachesTheInputAndItsOtherViews) {
  const Tensor turned = call("aten::t", {{"self", x}});
  const Tensor row = call("aten::select", {{"self", x}, {"dim", Expr(0)}, {"index", Expr(0)}});
  const Tensor column =
      call("aten::select", {{"self", turned}, {"dim", Expr(0)}, {"index", Expr(-1)}});
  call("aten::mul_", {{"self", column}, {"other", 10.0}});

  const std::vector<Array> values = outputs({row, x});
  ASSERT_EQ(writes.inputs, Ints{0});
  EXPECT_THAT(values[0].values<double>(), ElementsAre(1, 20, 3, 40));
  EXPECT_THAT(values[1 + places[0].position].values<double>(), ElementsAre(1, 20));
  EXPECT_TRUE(places[1].is_input);
}

TEST_F(Aten, AWriteThatMayOrMayNotBeSharedIsRefused) {
  const Tensor flat = call("aten::reshape", {{"self", x}, {"shape", Argument::List{Expr(-1)}}});
  call("aten::neg_", {{"self", flat}});
  EXPECT_THAT([&] { outputs({flat}); }, fails_with<UnsupportedError>("depends on its strides"));
}

TEST_F(Aten, AnArgumentThatNoDefinitionReadsIsRefused) {
  EXPECT_THAT([&] { call("aten::neg", {{"self", x}, {"novelty", true}}); },
              fails_with<UnsupportedError>("argument 'novelty' is not supported"));
}

TEST_F(Aten, AMistakeNamesTheOperatorAndTheLayer) {
  EXPECT_THAT([&] { call("aten::softmax", {{"self", x}, {"dim", Expr(2)}}); },
              fails_with<IndexError>("aten::softmax in block.0: Dimension out of range"));
}

}  // namespace
}  // namespace afterglow::test

// A generator's cache of keys and values.
#include "generate/cache.h"

#include "support.h"

namespace afterglow::test {
namespace {

TEST(Cache, GrowsAndShrinksAroundWhatItHolds) {
  generate::Cache cache({Array(DType::F32, {2, 0, 1})});
  const auto slots = [&] { return cache.tensors()[0].shape()[1]; };
  const auto first_two = [&] { return cache.tensors()[0].sliced({0, 0, 0}, {1, 1, 1}, {2, 2, 1}); };
  const std::vector<double> numbers{1, 2, 3, 4};
  EXPECT_EQ(cache.take(2), 0);
  copy(Array::from(DType::F32, {2, 2, 1}, numbers).view(), first_two().view());
  EXPECT_EQ(cache.take(5000), 2);
  EXPECT_GE(slots(), 5002);

  cache.keep_only({{7, 7}, {0, 1}});
  cache.shrink();
  EXPECT_LT(slots(), 200);
  EXPECT_EQ(first_two().values<double>(), numbers);
  EXPECT_EQ(cache.take_for(0), 2);
}

}  // namespace
}  // namespace afterglow::test

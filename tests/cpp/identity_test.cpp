#include "loops/identity.h"

#include <gtest/gtest.h>

#include <limits>
#include <set>

namespace afterglow::loops {
namespace {

struct Choices {
  const char* name = "n";
  Range range{.low = 1};
  bool swaps_sizes = false;
  bool read_only = true;
  double literal = std::numeric_limits<double>::quiet_NaN();
};

std::string identity_with(const Choices& choices) {
  const Expr n = Expr::symbol(choices.name, choices.range);
  const Expr m = Expr::symbol("m", {.low = 1});
  const Expr i = Expr::counter("i", n);
  const Block body{{1, {DType::F32}, Load{0, i * m, kNone, choices.read_only}},
                   {2, {DType::F32}, Literal{choices.literal}}};
  return identity({.sizes = choices.swaps_sizes ? std::vector{m, n} : std::vector{n, m},
                   .ids = 3,
                   .body = {{0, {DType::F32}, Parameter{0}}, {kNone, {}, For{i, 0, n, body}}}});
}

TEST(Identity, IgnoresWhatSymbolsAreCalledAndWhenTheyWereMade) {
  EXPECT_EQ(identity_with({}), identity_with({.name = "batch"}));
}

TEST(Identity, HasWhatTheTextLeavesOut) {
  const std::vector<Choices> variants{{},
                                      {.range = {.low = 0}},
                                      {.range = {.low = 1, .high = 9}},
                                      {.swaps_sizes = true},
                                      {.read_only = false},
                                      {.literal = std::numeric_limits<double>::signaling_NaN()}};
  std::set<std::string> identities;
  for (const Choices& choices : variants) identities.insert(identity_with(choices));
  EXPECT_EQ(identities.size(), variants.size());
}

}  // namespace
}  // namespace afterglow::loops

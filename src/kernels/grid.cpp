#include "kernels/grid.h"

#include <algorithm>
#include <numeric>

#include "base/condition.h"
#include "target/tuning.h"

namespace afterglow::kernels {

int64_t fewest_tiles(const Target& target) {
  return std::max(tuning::kFewestTiles, tuning::kTilesPerThread * target.threads);
}

// For example, 33 tiles of rows by 36 panels on 16 threads, which want 64 blocks. The rows would
// fit one. Groups of 4 or 2 panels give too few, so each panel stands alone. Then 4 blocks of rows
// make 144, which is the least multiple of 16.
ProductGrid::ProductGrid(const Axis& rows, const Axis& columns, const Expr& copies, int64_t wanted,
                         int64_t threads) {
  const Expr tallest = ceil_div(rows.units, rows.most);
  const Expr others = max(copies, 1);
  const int64_t panels = std::max<int64_t>(estimate(columns.units), 1);
  Expr multiple;     // of blocks of rows, with which all threads get equally many
  Expr is_open = 1;  // whether no wider group has been enough
  for (int64_t group = std::min(columns.most, panels); is_open != 0; group /= 2) {
    int64_t groups = ceil_div(panels, group).value();
    if (groups > 2 * threads) groups = std::min(round_up(groups, threads).value(), panels);
    const Expr is_enough =
        group == 1 ? 1 : indicator(at_least(tallest * others, ceil_div(wanted, groups)));
    const Expr is_taken = is_enough - (1 - is_open);
    across += is_taken * (columns.units.is_constant() ? groups : ceil_div(columns.units, group));
    multiple += is_taken * (groups >= 4 * wanted ? 1 : threads / std::gcd(threads, groups));
    is_open = 1 - is_enough;
  }
  if (copies != 1) multiple = 1;
  const Expr least = max(tallest, ceil_div(ceil_div(wanted, others), max(across, 1)));
  down = min(round_up(least, max(multiple, 1)), rows.units);
}

}  // namespace afterglow::kernels

// Fused Winograd convolution. A task is one block of tiles against one group of panels of output
// channels:
//
//   1. transform the block's inputs into scratch, unless the thread's last task has done so;
//   2. for each point, multiply [tile, channel] by each panel's [channel, column], into scratch;
//   3. transform those products back, and hand each output to the epilogue.
//
// So nothing but the input and the result leaves the core's cache.
#include "graph/winograd.h"

#include <algorithm>
#include <memory>
#include <optional>

#include "base/buffer.h"
#include "base/error.h"
#include "kernels/generators.h"
#include "kernels/grid.h"
#include "kernels/iteration.h"
#include "kernels/kernels.h"
#include "kernels/tile.h"
#include "target/tuning.h"

namespace afterglow::kernels {
namespace {

using loops::Value;
using Line = std::vector<Value>;

Value scaled_sum(Value x, double factor, Value addend) {
  if (factor == 1) return addend + x;
  return factor == -1 ? addend - x : mul_add(x, factor, addend);
}

/// Applies the product of (x^2 - p^2) over `roots`, as a filter, to every other input from `first`.
Value even_filter(const Line& inputs, size_t first, const std::vector<double>& roots) {
  std::vector<double> taps{1};  // from the highest power down
  for (const double p : roots) {
    taps.push_back(0);
    for (size_t i = taps.size() - 1; i > 0; --i) taps[i] -= p * p * taps[i - 1];
  }
  Value sum = inputs[first + (2 * roots.size())];
  for (size_t i = 1; i < taps.size(); ++i)
    sum = scaled_sum(inputs[first + (2 * (roots.size() - i))], taps[i], sum);
  return sum;
}

/// A point's row is the product of (x - q) over the other finite points q. The rows of p and -p
/// share their even and odd halves.
Line to_points(const Line& inputs) {
  const std::vector<double> pairs = graph::winograd_pairs(std::ssize(inputs));
  Line points{even_filter(inputs, 0, pairs)};
  for (const double p : pairs) {
    std::vector<double> others = pairs;
    std::erase(others, p);
    const Value odd = even_filter(inputs, 1, others);
    const Value even = even_filter(inputs, 2, others);
    points.insert(points.end(), {scaled_sum(odd, p, even), scaled_sum(odd, -p, even)});
  }
  points.push_back(even_filter(inputs, 1, pairs));
  return points;
}

/// Output k is the sum of p^k times the product at p.
Line from_points(const Line& points) {
  const std::vector<double> pairs = graph::winograd_pairs(std::ssize(points));
  std::vector<std::optional<Value>> sums(points.size() - 2);
  sums.front() = points.front();
  sums.back() = points.back();
  for (size_t i = 0; i < pairs.size(); ++i) {
    const std::array halves{points[(2 * i) + 1] + points[(2 * i) + 2],
                            points[(2 * i) + 1] - points[(2 * i) + 2]};
    double power = 1;
    for (size_t k = 0; k < sums.size(); ++k, power *= pairs[i]) {
      std::optional<Value>& sum = sums[k];
      sum = sum ? scaled_sum(halves.at(k % 2), power, *sum) : halves.at(k % 2) * power;
    }
  }
  Line outputs;
  for (const std::optional<Value>& sum : sums) outputs.push_back(sum.value_or(Value()));
  return outputs;
}

/// Applies `transform` along both axes of a grid. Each row that results goes to `use` at once, to
/// free its registers.
void transform_grid(int64_t rows, int64_t columns, Line (*transform)(const Line&),
                    const std::function<Value(int64_t row, int64_t column)>& read,
                    const std::function<void(int64_t row, const Line&)>& use) {
  std::vector<Line> halfway;
  for (int64_t column = 0; column < columns; ++column) {
    Line line;
    for (int64_t row = 0; row < rows; ++row) line.push_back(read(row, column));
    line = transform(line);
    halfway.resize(line.size());
    for (size_t row = 0; row < line.size(); ++row) halfway[row].push_back(line[row]);
  }
  for (int64_t row = 0; row < std::ssize(halfway); ++row) use(row, transform(halfway[row]));
}

class WinogradKernel {
 public:
  explicit WinogradKernel(Emitter& e)
      : e_(e),
        b_(e.builder()),
        node_(e.anchor()),
        weights_(node_.operand(1)),
        dtype_(node_.dtype()),
        lanes_(b_.target().lanes(dtype_)),
        down_(weights_.size(1).value()),
        across_(weights_.size(2).value()),
        channels_(weights_.size(3).value()),
        width_(weights_.size(4).value()),
        grid_{node_.size(0), ceil_div(node_.size(1), down_ - 2),
              ceil_div(node_.size(2), across_ - 2)},
        tiles_(numel(grid_)),
        blocks_({tiles_, e.plan().block_rows},
                {weights_.size(0), std::max<int64_t>(e.plan().block_columns / width_, 1)}, 1,
                e.plan().fewest_tiles, b_.target().threads),
        block_(most_in_part(tiles_, blocks_.down, e.plan().block_rows)),
        group_(most_in_part(weights_.size(0), blocks_.across,
                            std::max<int64_t>(e.plan().block_columns / width_, 1))),
        row_stride_(round_up(channels_, lanes_).value()),
        lane_(b_.lane(lanes_, lanes_)),
        // An odd number of lines between points keeps them out of each other's cache sets.
        input_stride_(odd_lines(block_ * row_stride_)),
        product_stride_(odd_lines(block_ * group_ * width_)),
        inputs_(b_.scratch(dtype_, down_ * across_ * input_stride_)),
        products_(b_.scratch(dtype_, down_ * across_ * product_stride_)) {}

  Shape grid() const { return {blocks_.down * blocks_.across}; }

  void emit(const Index& at) {
    const Expr across = b_.name(blocks_.across, {1, weights_.size(0).value()});
    const Expr number = b_.name(at[0] / across, {.low = 0});
    const Span block = part_of(b_, tiles_, blocks_.down, number);
    const Span group = part_of(b_, weights_.size(0), across, at[0] - number * across);
    const loops::Pointer memo = b_.memo();
    b_.when(~equal(b_.load(memo, 0), b_.index(number + 1)), [&] {
      transform_inputs(block.first, block.count);
      b_.store(memo, 0, b_.index(number + 1));
    });
    multiply(group, block.count);
    b_.partial_loop(block_, 0, block.count,
                    [&](const Expr& tile) { transform_output(block.first, tile, group); });
  }

  std::string decisions() const {
    return fmt::format("F({}x{}), tile {}x{}, blocks of {}x{}", down_ - 2, across_ - 2,
                       row_tiles(block_).height(), width_, block_, group_ * width_);
  }

 private:
  static int64_t most_in_part(const Expr& total, const Expr& parts, int64_t limit) {
    return total.is_constant() && parts.is_constant() ? ceil_div(total, max(parts, 1)).value()
                                                      : limit;
  }

  int64_t odd_lines(int64_t elements) const {
    const int64_t line = kAlignment / size_of(dtype_);
    return (ceil_div(elements, line).value() | 1) * line;
  }

  /// The image, and the row and column of the tile's first output.
  Index corner_of(const Expr& tile) {
    Index corner = unflatten(tile, grid_);
    corner[1] *= down_ - 2;
    corner[2] *= across_ - 2;
    return corner;
  }

  /// An empty image is all padding, and has no nearest pixel to read.
  void transform_inputs(const Expr& first, const Expr& count) {
    const graph::Value x = node_.operand(0);
    const Mask has_pixels = b_.where_less(0, x.size(1) * x.size(2));
    b_.when(has_pixels, [&] {
      // The last tile stands in for missing ones, since stale subnormal numbers would be slow.
      const Expr rows = tiles_.is_constant() ? count : row_tiles(count).rows_visited();
      b_.partial_loop(block_, 0, rows, [&](const Expr& row) {
        const Expr tile = rows == count ? row : b_.name(min(row, count - 1), {0, block_ - 1});
        transform_input(corner_of(first + tile), row);
      });
    });
    if (!has_pixels) return;
    b_.when(~*has_pixels, [&] {
      b_.loop(inputs_.size, [&](const Expr& i) { b_.store(inputs_, i, b_.literal(dtype_, 0)); });
    });
  }

  /// In a large image most tiles touch no border, and get code of their own that tests none.
  void transform_input(const Index& corner, const Expr& tile) {
    if (high_estimate(min(grid_[1], grid_[2])) < tuning::kFewestTilesWithInterior) {
      transform_input(corner, tile, /*tests_borders=*/true);
      return;
    }
    Mask is_inside;
    for (const auto& [axis, points] : {std::pair(1, down_), {2, across_}}) {
      is_inside = b_.where_inside(corner[axis] - node_->attributes.starts[axis - 1],
                                  node_.operand(0).size(axis) - points + 1, is_inside);
    }
    b_.when(is_inside, [&] { transform_input(corner, tile, false); });
    if (is_inside) b_.when(~*is_inside, [&] { transform_input(corner, tile, true); });
  }

  void transform_input(const Index& corner, const Expr& tile, bool tests_borders) {
    const graph::Value x = node_.operand(0);
    // Padding reads the nearest pixel, and then counts as 0.
    const auto along = [&](int64_t axis, int64_t count) {
      std::vector<Lanes> positions;
      for (int64_t i = 0; i < count; ++i) {
        const Expr at = corner[axis] + i - node_->attributes.starts[axis - 1];
        positions.push_back(tests_borders ? Lanes{min(max(at, 0), x.size(axis) - 1),
                                                  b_.where_inside(at, x.size(axis))}
                                          : Lanes{at});
      }
      return positions;
    };
    const std::vector<Lanes> rows = along(1, down_);
    const std::vector<Lanes> columns = along(2, across_);
    for_each_vector(b_, channels_, lanes_, [&](const Lanes& channel) {
      const auto read = [&](int64_t row, int64_t column) {
        const Index at{corner[0], rows[row].position, columns[column].position, channel.position};
        return blend(both(rows[row].mask, columns[column].mask), e_.element(x, at, channel.mask),
                     0);
      };
      transform_grid(down_, across_, to_points, read, [&](int64_t row, const Line& line) {
        for (int64_t column = 0; column < across_; ++column) {
          b_.store(
              inputs_,
              ((row * across_) + column) * input_stride_ + tile * row_stride_ + channel.position,
              line[column]);
        }
      });
    });
  }

  /// For fixed sizes, a block that is one short also multiplies a stale row, which nothing reads.
  RowTiles row_tiles(const Expr& count) const {
    return {tiles_.is_constant() ? block_ : count,
            std::clamp<int64_t>(block_, 1, e_.plan().tile_rows)};
  }

  void multiply(const Span& group, const Expr& count) {
    const int64_t points = down_ * across_;
    const RowTiles tiles = row_tiles(count);
    const int64_t slab = channels_ * width_;
    b_.loop(points, [&](const Expr& point) {
      tiles.for_each_overlapping(b_, [&](const Expr& number, const Expr& start, int64_t size) {
        const auto times_panel = [&](const Expr& panel) {
          const loops::Pointer weights =
              b_.advance(e_.dense(weights_), (panel * points + point) * slab);
          // The slab that this panel needs next. After the last point that is the first of the
          // same panel in the next group: with 36 points and groups of 2, slab 35 is followed
          // by slab 72.
          const loops::Pointer next =
              b_.advance(weights, (1 + (point + 1) / points * points * (group.count - 1)) * slab);
          const Expr first = point * input_stride_ + start * row_stride_;
          Tile tile(b_, dtype_, size, width_ / lanes_);
          tile.accumulate(
              channels_,
              [&](int64_t r, const Expr& k) {
                return b_.load(inputs_, first + r * row_stride_ + k);
              },
              [&](int64_t v, const Expr& k) {
                return b_.load(weights, k * width_ + v * lanes_ + lane_);
              },
              [&](const Expr& k, int64_t steps) {
                prefetch_share(b_, next, width_, tiles.count(), number * channels_ + k, steps);
              });
          tile.for_each([&](int64_t r, int64_t v, Value sum) {
            const Expr column = (panel - group.first) * width_ + v * lanes_;
            b_.store(products_, product_at(point, start + r, column), sum);
          });
        };
        for_each_in(b_, group, weights_.size(0), times_panel);
      });
    });
  }

  Expr product_at(const Expr& point, const Expr& tile, const Expr& column) const {
    return point * product_stride_ + tile * group_ * width_ + column + lane_;
  }

  void transform_output(const Expr& first, const Expr& tile, const Span& group) {
    const Index corner = corner_of(first + tile);
    const Expr& columns = node_.size(3);
    const Expr vectors = ceil_div(columns, lanes_);
    b_.partial_loop(
        vectors, group.first * (width_ / lanes_), min(group.end() * (width_ / lanes_), vectors),
        [&](const Expr& vector) {
          const Lanes channel = vector_at(b_, vector * lanes_, columns, lanes_);
          const auto read = [&](int64_t row, int64_t column) {
            return b_.load(products_, product_at((row * across_) + column, tile,
                                                 vector * lanes_ - group.first * width_));
          };
          transform_grid(down_, across_, from_points, read, [&](int64_t row, const Line& line) {
            b_.when(b_.where_less(corner[1] + row, node_.size(1)),
                    [&] { finish_line(replaced(corner, 1, corner[1] + row), channel, line); });
          });
        });
  }

  /// A slow epilogue takes the whole line at once. Past the image's edge it finishes the line's
  /// first output again, since a branch would keep the strands apart.
  void finish_line(const Index& start, const Lanes& channel, const Line& line) {
    std::vector<Finished> finished;
    for (int64_t i = 0; i < std::ssize(line); ++i) {
      const Mask is_inside = i == 0 ? Mask() : b_.where_less(start[2] + i, node_.size(2));
      Index at{start[0], start[1], start[2] + i, channel.position};
      if (e_.vectors_at_once() == 1) {
        b_.when(is_inside, [&] { e_.finish(at, line[i], channel.mask); });
        continue;
      }
      if (is_inside)
        at[2] = b_.bind(select(*is_inside, b_.index(at[2]), b_.index(start[2])), {.low = 0});
      finished.push_back({at, blend(is_inside, line[i], line[0]), channel.mask});
    }
    if (!finished.empty()) e_.finish(finished);
  }

  Emitter& e_;
  loops::Builder& b_;
  graph::Value node_;
  graph::Value weights_;
  DType dtype_;
  int lanes_;
  int64_t down_;  // points
  int64_t across_;
  int64_t channels_;
  int64_t width_;  // of a panel
  Shape grid_;     // of tiles: [image, down, across]
  Expr tiles_;
  ProductGrid blocks_;
  int64_t block_;  // the most tiles in a task
  int64_t group_;  // and the most panels
  int64_t row_stride_;
  Expr lane_;
  int64_t input_stride_;
  int64_t product_stride_;
  loops::Pointer inputs_;    // [point, tile, channel]
  loops::Pointer products_;  // [point, tile, column]
};

}  // namespace

// Costs are in the time of one vector multiply-add, for one pair of an input channel and a vector
// of output channels. Weights are taken to come from memory, as they do in any but a small model.
Ints winograd_points(const Target& target, graph::Value convolution, DType weights,
                     int64_t interleave, int64_t images) {
  const auto size = [](const Expr& e) { return static_cast<double>(estimate(e)); };
  const double inputs = size(convolution.operand(0).size(-1));
  const double outputs = size(convolution.size(-1));
  const double fetch =
      static_cast<double>(target.vector_bytes) / target.memory_bytes_per_multiply_add;
  const auto overlapped = [](double a, double b) { return std::max(a, b) + (std::min(a, b) / 4); };
  if (std::min(inputs, outputs) < 16) return {};

  const double steps =
      9 * size(numel(trimmed(convolution.shape(), 1, 1)) * images) / size(interleave);
  const double narrowness = size(size_of(weights)) / size(size_of(DType::F32));
  const bool changes = convolution.operand(1)->known == graph::Known::WhenCalled;
  Ints best;
  double least = overlapped(steps, 9 * fetch * narrowness) / tuning::kLeastWinogradGain;
  for (const Ints& points : {Ints{4, 4}, Ints{4, 6}, Ints{6, 4}, Ints{6, 6}}) {
    const double count = size(points[0] * points[1]);
    if (weights != DType::F32 && count * inputs * outputs > tuning::kMostWidenedByWinograd)
      continue;
    const double products = count * size(images * ceil_div(convolution.size(1), points[0] - 2) *
                                         ceil_div(convolution.size(2), points[1] - 2));
    const double filters = changes ? count * tuning::kWinogradCostPerWeight : 0;
    const double cost = overlapped(products, count * fetch) + filters +
                        (products * tuning::kWinogradCostPerPoint * ((1 / inputs) + (1 / outputs)));
    if (cost < least) std::tie(least, best) = std::pair(cost, points);
  }
  return best;
}

// Weights that stay in L2 want a small block beside them, and others a block that is large enough
// to repay their streaming. Each thread transforms a block's inputs for itself, so there are no
// more tasks than it takes to give all of them some.
Plan plan_winograd(graph::Value node, const Target& target) {
  const graph::Value weights = node.operand(1);
  const int64_t width = weights.size(4).value();
  const int64_t tile_bytes =
      (weights.size(1) * weights.size(2) * (weights.size(3) + width)).value() *
      size_of(node.dtype());
  const int64_t rows = rows_in_registers(target, width / target.lanes(node.dtype()));
  const bool stay_cached = static_cast<double>(byte_size(weights.type()).value()) <=
                           static_cast<double>(target.l2_bytes) * tuning::kWinogradShareOfL2;
  return {.tile_rows = rows,
          .block_rows = stay_cached ? 2 * rows
                                    : std::max(target.l2_bytes / 2 / tile_bytes,
                                               tuning::kFewestStreamingTiles),
          .block_columns = std::max(tuning::kColumnsPerBlock, width),
          .fewest_tiles = std::max(target.threads, tuning::kFewestTiles / 2)};
}

Tilings tile_winograd(Emitter& e) {
  const auto kernel = std::make_shared<WinogradKernel>(e);
  e.describe("winograd conv 3x3", kernel->decisions());
  return {
      {kernel->grid(), tuning::kElementsPerTask, std::bind_front(&WinogradKernel::emit, kernel)}};
}

}  // namespace afterglow::kernels

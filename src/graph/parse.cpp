#include <algorithm>
#include <cctype>
#include <charconv>
#include <map>

#include "base/error.h"
#include "base/real.h"
#include "graph/scopes.h"
#include "graph/text.h"

namespace afterglow::graph {
namespace {

// Far above what real models need, and low enough that the compiler's arithmetic cannot overflow.
constexpr size_t kMostNodes = 1'000'000;
constexpr size_t kMostSizes = 4096;
constexpr size_t kMostConditions = 16'384;
constexpr int kMostNesting = 64;
constexpr size_t kMostTerms = 256;
constexpr int64_t kLargestStep = int64_t{1} << 40;
constexpr int64_t kMostTaps = int64_t{1} << 24;
constexpr int64_t kMostBytes = int64_t{1} << 40;

/// Splits one line into words, numbers and punctuation.
class Scanner {
 public:
  explicit Scanner(std::string_view line) : rest_(line.substr(0, line.find('#'))) {}

  char peek() {
    while (!rest_.empty() && std::isspace(static_cast<unsigned char>(rest_[0])) != 0) {
      rest_.remove_prefix(1);
    }
    return rest_.empty() ? '\0' : rest_[0];
  }

  bool at_end() { return peek() == '\0' && rest_.empty(); }

  bool accept(char punctuation) {
    if (peek() != punctuation) return false;
    rest_.remove_prefix(1);
    return true;
  }

  void expect(char punctuation) {
    if (!accept(punctuation)) unexpected(fmt::format("'{}'", punctuation));
  }

  std::string_view word() {
    peek();
    const auto* end = std::ranges::find_if(
        rest_, [](unsigned char c) { return std::isalnum(c) == 0 && c != '_'; });
    const std::string_view found(rest_.begin(), end);
    if (found.empty()) unexpected("a name");
    rest_.remove_prefix(found.size());
    return found;
  }

  /// Such as `batch`, `höhe` or `x.shape[0]`.
  std::string_view size_name() {
    const auto skip = [this](size_t at, const auto& is_skipped) {
      while (at < rest_.size() && is_skipped(static_cast<unsigned char>(rest_[at]))) ++at;
      return at;
    };
    peek();
    size_t end =
        skip(0, [](int c) { return std::isalnum(c) != 0 || c == '_' || c == '.' || c > 127; });
    if (end == 0) unexpected("a name");
    const size_t close = skip(end + 1, [](int c) { return std::isdigit(c) != 0; });
    if (close < rest_.size() && rest_[end] == '[' && rest_[close] == ']') end = close + 1;
    const std::string_view found = rest_.substr(0, end);
    rest_.remove_prefix(end);
    return found;
  }

  std::string_view rest_of_line() {
    peek();
    return std::exchange(rest_, {});
  }

  template <typename T>
  T number() {
    peek();
    T value{};
    const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), value);
    if (error != std::errc()) unexpected("a number");
    rest_ = {end, rest_.end()};
    return value;
  }

  /// Skips a bracketed list, and returns a scanner that reads it.
  Scanner defer_list() {
    const Scanner list = *this;
    expect('[');
    rest_.remove_prefix(std::min(rest_.find(']'), rest_.size()));
    expect(']');
    return list;
  }

  /// Skips `[...]`, if that comes next.
  bool accept_ellipsis() {
    constexpr std::string_view kEllipsis = "[...]";
    if (peek() != '[' || !rest_.starts_with(kEllipsis)) return false;
    rest_.remove_prefix(kEllipsis.size());
    return true;
  }

  template <typename ReadItem>
  auto list(const ReadItem& read_item, size_t most = kMostAxes) {
    std::vector<decltype(read_item())> items;
    expect('[');
    while (!accept(']')) {
      if (!items.empty()) expect(',');
      require(items.size() < most, "a list of axes is longer than the limit of {}", most);
      items.push_back(read_item());
    }
    return items;
  }

  template <typename T>
  std::vector<T> numbers() {
    return list([this] { return number<T>(); }, SIZE_MAX);
  }

  [[noreturn]] void unexpected(std::string_view wanted) {
    if (at_end()) fail("expected {} before the end of the line", wanted);
    fail("expected {} at '{}'", wanted, rest_.substr(0, 20));
  }

 private:
  std::string_view rest_;
};

class Parser {
 public:
  explicit Parser(const Supplement& supplement) : supplement_(&supplement) {}

  Graph parse(std::string_view text) && {
    for (int line = 1; !text.empty(); ++line) {
      const size_t end = std::min(text.find('\n'), text.size());
      in_ = Scanner(text.substr(0, end));
      text.remove_prefix(std::min(end + 1, text.size()));
      try {
        if (!in_.at_end()) statement();
        if (!in_.at_end()) in_.unexpected("the end of the line");
      } catch (const FormatError&) {
        throw;  // the supplement's, which has nothing to do with this line
      } catch (const Error& error) {
        fail("line {}: {}", line, error.what());
      }
    }
    require(returned_, "the graph has no return statement");
    graph_.set_writes(std::move(writes_));
    const Scopes checked(graph_);
    return std::move(graph_);
  }

 private:
  void statement() {
    require(!returned_, "nothing may follow the return statement");
    if (in_.accept('%')) {
      const std::string name(in_.word());
      require(!values_.contains(name), "%{} is defined twice", name);
      in_.expect('=');
      require(values_.size() < kMostNodes, "the graph is over the limit of {} nodes", kMostNodes);
      if (supplement_->origin) graph_.set_origin(supplement_->origin());
      check_limits(values_.emplace(name, node(name)).first->second.type());
    } else if (const std::string_view keyword = in_.word(); keyword == "size") {
      size_declaration();
    } else if (keyword == "require" || keyword == "require_index") {
      require(graph_.conditions().size() < kMostConditions,
              "the graph is over the limit of {} conditions", kMostConditions);
      Condition condition = at_least(sum(0), 0);
      if (in_.accept(':')) condition.text = in_.rest_of_line();
      condition.is_about_an_index = keyword == "require_index";
      graph_.add_condition(std::move(condition));
    } else if (keyword == "writes" || keyword == "state") {
      (keyword == "writes" ? writes_.inputs : writes_.state) = in_.numbers<int64_t>();
    } else if (keyword == "may_overlap") {
      writes_.may_overlap = true;
    } else {
      require(keyword == "return", "unknown statement '{}'", keyword);
      for (const Value output : operands()) graph_.add_output(output);
      returned_ = true;
    }
  }

  void size_declaration() {
    const std::string name(in_.size_name());
    require(!sizes_.contains(name), "size {} is declared twice", name);
    require(std::isdigit(static_cast<unsigned char>(name[0])) == 0,
            "a size's name starts with a letter");
    require(sizes_.size() < kMostSizes, "the graph is over the limit of {} sizes", kMostSizes);
    if (in_.accept('<')) {
      const Expr counter = Expr::counter(name, sum(0));
      graph_.share_sizes(sizes_.emplace(name, counter).first->second);
      return;
    }
    require(in_.word() == "in", "expected 'in' after the size's name");
    const Ints range = in_.numbers<int64_t>();
    require(range.size() == 2, "a range is [lowest, highest]");
    require(-Range::kInfinity <= range[0] && range[1] <= Range::kInfinity, "a range is too wide");
    std::optional<int64_t> typical;
    if (in_.accept('~')) typical = in_.number<int64_t>();
    sizes_.emplace(name, graph_.add_size(name, {range[0], range[1]}, typical));
  }

  Value node(const std::string& name) {
    const std::string_view word = in_.word();
    if (word == "weight") return graph_.add_weight(name, type());
    const std::optional<Fn> fn = parse_fn(word);
    const std::optional<Op> op = fn ? Op::Map : parse_op(word);
    if (!op || op == Op::Deferred || (op == Op::Map && !fn)) fail("unknown operation '{}'", word);
    if (op == Op::Input)
      return graph_.add_input(supplement_->input_name ? supplement_->input_name() : name, type());
    if (op == Op::Constant) return constant();

    std::vector<Value> inputs = operands();
    Attributes attributes;
    if (fn) attributes.fn = *fn;
    while (!in_.at_end() && in_.peek() != ':') attribute(attributes);
    require(!always_lt(kMostTaps, numel(to_shape(attributes.window))),
            "a window is over the limit of {} taps", kMostTaps);
    const Value result = graph_.add(*op, std::move(inputs), std::move(attributes));
    if (!in_.at_end()) {
      const TensorType stated = type();
      require(stated == result.type(), "%{} is {}, not {}", name, result.type(), stated);
    }
    return result;
  }

  Value constant() {
    if (supplement_->constant && in_.accept_ellipsis())
      return supplement_->constant(graph_, type());
    Scanner list = in_.defer_list();
    const TensorType stated = type();
    const auto build = [&](const auto& values) {
      require(numel(stated.shape) == std::ssize(values), "{} values do not fill {}", values.size(),
              stated);
      return graph_.add_constant(Array::from(stated.dtype, to_ints(stated.shape), values));
    };
    if (!is_float(stated.dtype)) return build(list.numbers<int64_t>());
    if (stated.dtype == DType::F64) return build(list.numbers<double>());
    const std::vector<float> singles = list.numbers<float>();  // rounding twice could be off
    return build(std::vector<double>(singles.begin(), singles.end()));
  }

  std::vector<Value> operands() {
    std::vector<Value> values;
    for (bool more = in_.peek() == '%'; more; more = in_.accept(',')) {
      in_.expect('%');
      const std::string_view name = in_.word();
      const auto found = values_.find(name);
      require(found != values_.end(), "%{} is not defined", name);
      values.push_back(found->second);
    }
    return values;
  }

  void attribute(Attributes& attributes) {
    const std::string_view wanted = in_.word();
    in_.expect('=');
    bool known = false;
    for_each_attribute([&](std::string_view name, auto member) {
      if (name != wanted) return;
      read(attributes.*member);
      known = true;
    });
    require(known, "unknown attribute '{}'", wanted);
  }

  TensorType type() {
    TensorType result;
    in_.expect(':');
    read(result.dtype);
    read(result.shape);
    check_limits(infer_type(Op::Input, {}, {.dtype = result.dtype, .shape = result.shape}));
    return result;
  }

  void read(DType& dtype) {
    const std::string_view name = in_.word();
    const std::optional<DType> found = parse_dtype(name);
    if (!found) fail("unknown dtype '{}'", name);
    dtype = *found;
  }
  void read(int64_t& number) { number = step(); }
  void read(Ints& ints) {
    ints = in_.list([this] { return step(); });
  }
  void read(Expr& expr) { expr = sum(0); }
  void read(Shape& shape) {
    shape = in_.list([this] { return sum(0); });
  }

  int64_t step() {
    const auto number = in_.number<int64_t>();
    require(-kLargestStep <= number && number <= kLargestStep, "{} is over the limit of {}", number,
            kLargestStep);
    return number;
  }

  Expr sum(int depth) {
    Expr result = product(depth);
    while (in_.peek() == '+' || in_.peek() == '-') {
      const bool subtracts = !in_.accept('+') && in_.accept('-');
      result += product(depth) * (subtracts ? -1 : 1);
      require(result.terms().size() <= kMostTerms, "a size is over the limit of {} terms",
              kMostTerms);
    }
    return result;
  }

  Expr product(int depth) {
    const int64_t sign = in_.accept('-') ? -1 : 1;
    Expr result = factor(depth) * sign;
    while (in_.peek() == '*' || in_.peek() == '/') {
      if (in_.accept('*')) {
        result *= factor(depth);
      } else {
        in_.expect('/');
        result = result / factor(++depth);  // each division nests the dividend
      }
    }
    return result;
  }

  Expr factor(int depth) {
    require(depth < kMostNesting, "a size is nested more than {} deep", kMostNesting);
    if (std::isdigit(static_cast<unsigned char>(in_.peek())) != 0) return in_.number<int64_t>();
    const std::string_view name = in_.peek() == '(' ? "" : in_.size_name();
    if (!in_.accept('(')) {
      const auto found = sizes_.find(name);
      require(found != sizes_.end(), "size {} is not declared", name);
      return found->second;
    }
    Expr result = name == "int" ? truncate(real(depth + 1)) : sum(depth + 1);
    if (name == "min" || name == "max") {
      in_.expect(',');
      result = name == "min" ? min(result, sum(depth + 1)) : max(result, sum(depth + 1));
    } else {
      require(name.empty() || name == "int", "unknown function '{}'", name);
    }
    in_.expect(')');
    return result;
  }

  Real real(int depth) {
    constexpr int kDepthOfFunction = 4;  // which leaves room for 16, as bounding one is quadratic
    require(depth < kMostNesting, "a size is nested more than {} deep", kMostNesting);
    Scanner ahead = in_;
    const std::string_view name =
        std::isalpha(static_cast<unsigned char>(in_.peek())) != 0 ? ahead.word() : "";
    if (!ahead.accept('(')) return in_.number<double>();
    in_ = ahead;
    if (name == "float") {
      const Real integer(sum(depth + 1));
      in_.expect(')');
      return integer;
    }
    const std::optional<Fn> fn = parse_fn(name);
    if (!fn) fail("unknown function '{}'", name);
    std::vector<Real> operands{real(depth + kDepthOfFunction)};
    if (in_.accept(',')) operands.push_back(real(depth + kDepthOfFunction));
    in_.expect(')');
    return {*fn, std::move(operands)};
  }

  const Supplement* supplement_;
  Graph graph_;
  Writes writes_;
  Scanner in_{""};
  std::map<std::string, Value, std::less<>> values_;
  std::map<std::string, Expr, std::less<>> sizes_;
  bool returned_ = false;
};

}  // namespace

// Empty tensors count as if their other axes were there.
void check_limits(const TensorType& type) {
  require(type.shape.size() <= kMostAxes, "a rank of {} is over the limit of {}", type.shape.size(),
          kMostAxes);
  int64_t bytes = size_of(type.dtype);
  for (const Expr& size : type.shape) {
    require(!always_lt(size, 0), "size {} is negative", size);
    const int64_t least = std::max<int64_t>(size.range().low, 1);
    require(least <= kMostBytes / bytes, "{} is over the limit of {} bytes", type, kMostBytes);
    bytes *= least;
  }
}

Graph parse(std::string_view text, const Supplement& supplement) {
  return Parser(supplement).parse(text);
}

}  // namespace afterglow::graph

#include <algorithm>
#include <cctype>
#include <charconv>
#include <map>

#include "base/error.h"
#include "graph/text.h"

namespace afterglow::graph {
namespace {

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

  template <typename ReadItem>
  auto list(const ReadItem& read_item) {
    std::vector<decltype(read_item())> items;
    expect('[');
    while (!accept(']')) {
      if (!items.empty()) expect(',');
      items.push_back(read_item());
    }
    return items;
  }

  template <typename T>
  std::vector<T> numbers() {
    return list([this] { return number<T>(); });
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
  Graph parse(std::string_view text) && {
    for (int line = 1; !text.empty(); ++line) {
      const size_t end = std::min(text.find('\n'), text.size());
      in_ = Scanner(text.substr(0, end));
      text.remove_prefix(std::min(end + 1, text.size()));
      try {
        if (!in_.at_end()) statement();
        if (!in_.at_end()) in_.unexpected("the end of the line");
      } catch (const Error& error) {
        fail("line {}: {}", line, error.what());
      }
    }
    require(returned_, "the graph has no return statement");
    return std::move(graph_);
  }

 private:
  static constexpr int kMostNesting = 64;

  void statement() {
    require(!returned_, "nothing may follow the return statement");
    if (in_.accept('%')) {
      const std::string name(in_.word());
      require(!values_.contains(name), "%{} is defined twice", name);
      in_.expect('=');
      values_.emplace(name, node(name));
    } else if (const std::string_view keyword = in_.word(); keyword == "size") {
      size_declaration();
    } else {
      require(keyword == "return", "unknown statement '{}'", keyword);
      for (const Value output : operands()) graph_.add_output(output);
      returned_ = true;
    }
  }

  void size_declaration() {
    const std::string name(in_.word());
    require(!sizes_.contains(name), "size {} is declared twice", name);
    require(in_.word() == "in", "expected 'in' after the size's name");
    const Ints range = in_.numbers<int64_t>();
    require(range.size() == 2, "a range is [lowest, highest]");
    sizes_.emplace(name, graph_.add_size(name, {range[0], range[1]}));
  }

  Value node(const std::string& name) {
    const std::string_view word = in_.word();
    if (word == "weight") return graph_.add_weight(name, type());
    const std::optional<Fn> fn = parse_fn(word);
    const std::optional<Op> op = fn ? Op::Map : parse_op(word);
    if (!op) fail("unknown operation '{}'", word);
    if (op == Op::Input) return graph_.add_input(name, type());
    if (op == Op::Constant) return constant();

    std::vector<Value> inputs = operands();
    Attributes attributes;
    if (fn) attributes.fn = *fn;
    while (!in_.at_end() && in_.peek() != ':') attribute(attributes);
    const Value result = graph_.add(*op, std::move(inputs), std::move(attributes));
    if (!in_.at_end()) {
      const TensorType stated = type();
      require(stated == result.type(), "%{} is {}, not {}", name, result.type(), stated);
    }
    return result;
  }

  Value constant() {
    Scanner list = in_.defer_list();
    const TensorType stated = type();
    infer_type(Op::Constant, {}, {.shape = stated.shape});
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
    return result;
  }

  void read(DType& dtype) {
    const std::string_view name = in_.word();
    const std::optional<DType> found = parse_dtype(name);
    if (!found) fail("unknown dtype '{}'", name);
    dtype = *found;
  }
  void read(Ints& ints) { ints = in_.numbers<int64_t>(); }
  void read(Expr& expr) { expr = sum(0); }
  void read(Shape& shape) {
    shape = in_.list([this] { return sum(0); });
  }

  Expr sum(int depth) {
    Expr result = product(depth);
    while (in_.peek() == '+' || in_.peek() == '-') {
      in_.accept('+');
      result += product(depth);
    }
    return result;
  }

  Expr product(int depth) {
    const int64_t sign = in_.accept('-') ? -1 : 1;
    Expr result = factor(depth);
    while (in_.peek() == '*' || in_.peek() == '/') {
      if (in_.accept('*')) {
        result *= factor(depth);
      } else {
        in_.expect('/');
        result = result / factor(depth);
      }
    }
    return result * sign;
  }

  Expr factor(int depth) {
    require(depth < kMostNesting, "a size is nested more than {} deep", kMostNesting);
    if (std::isdigit(static_cast<unsigned char>(in_.peek())) != 0) return in_.number<int64_t>();
    const std::string_view name = in_.peek() == '(' ? "" : in_.word();
    if (const auto found = sizes_.find(name); found != sizes_.end()) return found->second;
    require(name.empty() || name == "min" || name == "max", "size {} is not declared", name);
    in_.expect('(');
    Expr result = sum(depth + 1);
    if (!name.empty()) {
      in_.expect(',');
      result = name == "min" ? min(result, sum(depth + 1)) : max(result, sum(depth + 1));
    }
    in_.expect(')');
    return result;
  }

  Graph graph_;
  Scanner in_{""};
  std::map<std::string, Value, std::less<>> values_;
  std::map<std::string, Expr, std::less<>> sizes_;
  bool returned_ = false;
};

}  // namespace

Graph parse(std::string_view text) { return Parser().parse(text); }

}  // namespace afterglow::graph

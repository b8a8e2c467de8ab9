#include "base/format.h"
#include "loops/ir.h"

namespace afterglow::loops {
namespace {

std::string masked(Id mask) { return mask == kNone ? "" : fmt::format(" if %{}", mask); }

class Printer {
 public:
  explicit Printer(std::string& text, int depth) : text_(&text), depth_(depth) {}

  void print(const Block& block) {
    for (const Statement& statement : block) {
      text_->append(2 * static_cast<size_t>(depth_), ' ');
      if (statement.id != kNone) write("%{}: {} = ", statement.id, statement.type);
      std::visit(*this, statement.operation);
      write("\n");
    }
  }

  void operator()(const Literal& s) { write("{}", s.value); }
  void operator()(const LaneNumbers& /*unused*/) { write("lanes"); }
  void operator()(const Evaluate& s) { write("index {}", s.expr); }
  void operator()(const Apply& s) { write("{} %{}", s.fn, fmt::join(s.operands, ", %")); }
  void operator()(const Ldexp& s) { write("ldexp %{}, %{}", s.value, s.exponent); }
  void operator()(const Dot& s) { write("dot %{}, %{}, %{}", s.sums, s.left, s.right); }
  void operator()(const Cast& s) {
    constexpr std::array kNames{"convert", "bits", "splat"};
    write("{} %{}", kNames.at(static_cast<size_t>(s.kind)), s.operand);
  }
  void operator()(const Shuffle& s) { write("shuffle %{}, %{} {}", s.first, s.second, s.picks); }
  void operator()(const Any& s) { write("any %{}", s.lanes); }
  void operator()(const Bind& s) { write("let {} = %{}", s.symbol, s.value); }
  void operator()(const Parameter& s) { write("&buffer{}", s.position); }
  void operator()(const Scratch& s) { write("&scratch[{}]", s.byte_offset); }
  void operator()(const Advance& s) { write("&%{}[{}]", s.pointer, s.offset); }
  void operator()(const Choose& s) { write("%{} ? %{} : %{}", s.condition, s.if_true, s.if_false); }
  void operator()(const Load& s) { write("%{}[{}]{}", s.pointer, s.offset, masked(s.mask)); }
  void operator()(const Store& s) {
    write("%{}[{}] = %{}{}", s.pointer, s.offset, s.value, masked(s.mask));
  }
  void operator()(const Prefetch& s) { write("prefetch %{}[{}]", s.pointer, s.offset); }
  void operator()(const Declare& /*unused*/) { write("variable"); }
  void operator()(const Read& s) { write("read %{}", s.variable); }
  void operator()(const Assign& s) { write("%{} := %{}", s.variable, s.value); }
  void operator()(const For& s) {
    write("for {} in [{}, {})", s.counter, s.begin, s.end);
    nest(s.body);
  }
  void operator()(const If& s) {
    write("if %{}", s.condition);
    nest(s.body);
  }
  void operator()(const Check& s) { write("fail {} if %{}", s.number, s.failed); }
  void operator()(const Poll& s) { write("poll {}", s.work); }

 private:
  template <typename... Args>
  void write(fmt::format_string<Args...> format, Args&&... args) {
    fmt::format_to(std::back_inserter(*text_), format, std::forward<Args>(args)...);
  }

  void nest(const Block& body) {
    write(" {{\n");
    Printer(*text_, depth_ + 1).print(body);
    write("{:{}}}}", "", 2 * depth_);
  }

  std::string* text_;
  int depth_;
};

}  // namespace

std::string to_string(Type type) {
  return type.lanes == 1 ? std::string(to_string(type.element))
                         : fmt::format("{}x{}", type.element, type.lanes);
}

std::string print(const Kernel& kernel) {
  std::string text =
      fmt::format("kernel tasks={} scratch={}\n", kernel.tasks, kernel.scratch_bytes);
  Printer(text, 1).print(kernel.body);
  return text;
}

}  // namespace afterglow::loops

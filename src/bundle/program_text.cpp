#include "bundle/program_text.h"

#include "bundle/kernel_text.h"

namespace afterglow::bundle {
namespace {

using runtime::Location;

class Writer {
 public:
  Writer(const image::Variant& variant, std::string bundle)
      : variant_(variant), program_(variant.program), bundle_(std::move(bundle)) {}

  /// The table has a last row of zeros, since C has no empty arrays.
  std::string write(const std::string& target) && {
    for (const runtime::Instruction& instruction : program_.instructions)
      body_ += "    " +
               std::visit([this](const auto& each) { return this->statement(each); }, instruction) +
               "\n";
    return fmt::format(R"(static int {0}_next(struct call* call, struct kernel_call* launch) {{
  (void)launch;
  switch (call->resume_at) {{
    case 0:;
{1}  }}
  return 0;
}}
static const struct location {0}_locations[] = {{{2}{{0}}}};
static const struct program {0} = {{"{0}", {0}_next, {0}_locations, {3}, {4}}};
)",
                       target, body_, fmt::join(locations_, ""),
                       aligned(program_.arenas[0].bytes.value()),
                       aligned(program_.arenas[0].scratch_bytes.value()));
  }

 private:
  std::string text_of(const Atom& atom) const {
    switch (atom.kind) {
      case Atom::Kind::Symbol:
        return fmt::format("call->sizes[{}]", Sizes{program_.signature.sizes}.position_of(atom));
      case Atom::Kind::FloorDiv:
        return fmt::format("size_div({}, {})", text_of(atom.lhs), text_of(atom.rhs));
      case Atom::Kind::Min:
        return fmt::format("size_min({}, {})", text_of(atom.lhs), text_of(atom.rhs));
      case Atom::Kind::Max:
        return fmt::format("size_max({}, {})", text_of(atom.lhs), text_of(atom.rhs));
      case Atom::Kind::Truncated: break;
    }
    fail<UnsupportedError>(
        "the bundle needs the runtime, because the model computes a size with floats");
  }

  std::string text_of(const Expr& size) const {
    std::string text = fmt::to_string(size.constant_term());
    for (const Term& term : size.terms()) {
      text += fmt::format(" + {}", term.coefficient);
      for (const AtomRef& factor : term.factors) text += " * " + text_of(*factor);
    }
    return text;
  }

  std::string symbol(const Expr& size) const { return text_of(*size.as_symbol()); }

  std::string location(size_t buffer) const {
    const Location& at = program_.buffers[buffer];
    switch (at.space) {
      case Location::Space::Input: return fmt::format("{{TENSOR, {}}}", at.index);
      case Location::Space::Output:
        return fmt::format("{{TENSOR, {}}}", program_.signature.inputs.size() + at.index);
      case Location::Space::Constant:
        return fmt::format("{{WEIGHTS, {}}}", variant_.constants[at.index].offset);
      case Location::Space::Arena: return fmt::format("{{ARENA, {}}}", at.offset);
    }
    unreachable();
  }

  std::string statement(const runtime::Launch& launch) {
    const size_t first = locations_.size();
    for (const size_t buffer : launch.buffers) locations_.push_back(location(buffer) + ", ");
    return fmt::format(
        "call->resume_at = {0}; return launch_kernel(call, launch, {1}, {2}, {3}, {4}); case "
        "{0}:;",
        launch.number + 1, kernel_name(bundle_, launch.kernel), text_of(max(launch.tasks, 1)),
        first, launch.buffers.size());
  }

  std::string statement(const runtime::Loop& loop) const {
    return fmt::format("for ({0} = 0; {0} < {1}; ++{0}) {{", symbol(loop.counter),
                       text_of(loop.count));
  }

  std::string statement(const runtime::EndLoop& end) const {
    return fmt::format("if ({} <= 0) break; }}", text_of(end.again));
  }

  std::string statement(const runtime::Bind& bind) const {
    const Atom& atom = *bind.symbol.as_symbol();
    return fmt::format(
        "{0} = integer_at(call, (struct location){1}); if ({0} < {2} || {0} > {3}) return "
        "bad_data(call);",
        text_of(atom), location(bind.buffer), atom.range.low,
        text_of(atom.extent ? *atom.extent - 1 : atom.range.high));
  }

  std::string statement(const runtime::Check& check) const {
    return fmt::format("if ({} < 0) return bad_data(call);", text_of(check.condition.margin));
  }

  static std::string statement(const runtime::Reserve& /*unused*/) {
    unreachable("a bundle has one arena");
  }
  static std::string statement(const runtime::Backup& /*unused*/) {
    unreachable("a bundle writes to no input");
  }

  const image::Variant& variant_;
  const runtime::Program& program_;
  std::string bundle_;
  std::string body_;
  std::vector<std::string> locations_;
};

}  // namespace

std::string program_text(const image::Variant& variant, const std::string& target,
                         const std::string& bundle) {
  return Writer(variant, bundle).write(target);
}

}  // namespace afterglow::bundle

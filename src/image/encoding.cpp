// A struct is its members in order, a list or a text has its length first, and an integer is a
// varint. The writer and the reader walk the same lists of members, so they cannot disagree.
#include <protozero/buffer_string.hpp>
#include <protozero/varint.hpp>

#include <bit>
#include <unordered_map>

#include "base/real.h"
#include "image/image.h"

namespace afterglow::image {
namespace {

using namespace runtime;

/// A struct that gains a member does not compile until it is counted here, in a new version.
template <typename T>
constexpr int kMembers = 0;
// clang-format off
template <> constexpr int kMembers<Range> = 2;
template <> constexpr int kMembers<TensorType> = 2;
template <> constexpr int kMembers<Condition> = 3;
template <> constexpr int kMembers<Fault> = 2;
template <> constexpr int kMembers<MachineCode> = 3;
template <> constexpr int kMembers<MachineCode::Import> = 2;
template <> constexpr int kMembers<Parameter> = 4;
template <> constexpr int kMembers<Signature> = 5;
template <> constexpr int kMembers<Location> = 4;
template <> constexpr int kMembers<Arena> = 2;
template <> constexpr int kMembers<Launch> = 7;
template <> constexpr int kMembers<Loop> = 3;
template <> constexpr int kMembers<EndLoop> = 2;
template <> constexpr int kMembers<Bind> = 2;
template <> constexpr int kMembers<Check> = 1;
template <> constexpr int kMembers<Reserve> = 1;
template <> constexpr int kMembers<Backup> = 8;
template <> constexpr int kMembers<Backup::Shift> = 3;
template <> constexpr int kMembers<Aliasing> = 3;
template <> constexpr int kMembers<Cost> = 4;
template <> constexpr int kMembers<Report::Kernel> = 8;
template <> constexpr int kMembers<Tensor> = 4;
template <> constexpr int kMembers<Variant> = 4;
template <> constexpr int kMembers<Function> = 6;
template <> constexpr int kMembers<Build> = 4;
template <> constexpr int kMembers<InitialSlot> = 3;
template <> constexpr int kMembers<Image> = 4;

template <typename T>
void visit_members(auto& io, T& x) {
  using Plain = std::remove_const_t<T>;
  constexpr int kCount = kMembers<Plain>;
  if constexpr (kCount == 1) { auto& [a] = x; io(a); }
  else if constexpr (kCount == 2) { auto& [a, b] = x; io(a, b); }
  else if constexpr (kCount == 3) { auto& [a, b, c] = x; io(a, b, c); }
  else if constexpr (kCount == 4) { auto& [a, b, c, d] = x; io(a, b, c, d); }
  else if constexpr (kCount == 5) { auto& [a, b, c, d, e] = x; io(a, b, c, d, e); }
  else if constexpr (kCount == 6) { auto& [a, b, c, d, e, f] = x; io(a, b, c, d, e, f); }
  else if constexpr (kCount == 7) { auto& [a, b, c, d, e, f, g] = x; io(a, b, c, d, e, f, g); }
  else if constexpr (kCount == 8) { auto& [a, b, c, d, e, f, g, h] = x; io(a, b, c, d, e, f, g, h); }
  // clang-format on
  else if constexpr (std::is_same_v<Plain, Program>) {
    auto& [signature, kernels, constants, arenas, buffers, instructions, outputs] = x;
    io(signature, kernels, arenas, buffers, instructions, outputs);
  } else if constexpr (std::is_same_v<Plain, Origin>) {
    io(x.op, x.layer);
  } else {
    static_assert(std::is_same_v<Plain, Report>);
    io(x.target, x.kernels, x.code_bytes, x.constant_bytes, x.shared_bytes, x.arena_bytes);
  }
}

template <typename T>
concept Whole = std::is_integral_v<T> || std::is_enum_v<T>;

enum class RealKind : uint8_t { Number, Integer, Function };

class Writer {
 public:
  void operator()(const auto&... values) { (write(values), ...); }

  std::string bytes;

 private:
  void write(const auto& record) { visit_members(*this, record); }
  void write(const Whole auto& number) {
    protozero::add_varint_to_buffer(&bytes,
                                    protozero::encode_zigzag64(static_cast<int64_t>(number)));
  }
  void write(const double& number) { write(std::bit_cast<int64_t>(number)); }
  void write(const DType& dtype) { write(std::string(to_string(dtype))); }

  void write(const std::string& text) {
    write(text.size());
    bytes += text;
  }
  void write(const std::vector<std::byte>& code) {
    write(std::string(reinterpret_cast<const char*>(code.data()), code.size()));
  }

  template <typename T>
  void write(const std::vector<T>& items) {
    write(items.size());
    for (const T& item : items) write(item);
  }
  void write(const std::map<std::string, Tensor>& items) {
    write(items.size());
    for (const auto& [name, item] : items) (*this)(name, item);
  }
  template <typename T>
  void write(const std::optional<T>& item) {
    write(item.has_value());
    if (item) write(*item);
  }
  void write(const Instruction& instruction) {
    write(instruction.index());
    std::visit(*this, instruction);
  }

  void write(const Expr& size) {
    (*this)(size.constant_term(), size.terms().size());
    for (const Term& term : size.terms()) (*this)(term.coefficient, term.factors);
  }

  /// Its number, and the first time what it is.
  void write(const AtomRef& atom) {
    const auto [entry, is_new] = atoms_.try_emplace(atom.get(), atoms_.size());
    write(entry->second);
    if (!is_new) return;
    (*this)(atom->kind, atom->range);
    if (atom->kind == Atom::Kind::Symbol) {
      (*this)(atom->name, atom->extent, atom->typical);
    } else if (atom->kind == Atom::Kind::Truncated) {
      write(*atom->real);
    } else {
      (*this)(atom->lhs, atom->rhs);
    }
  }

  void write(const Real& real) {
    if (const std::optional<double> number = real.number()) {
      (*this)(RealKind::Number, *number);
    } else if (const Expr* integer = real.integer()) {
      (*this)(RealKind::Integer, *integer);
    } else {
      (*this)(RealKind::Function, std::string(to_string(real.fn())));
      for (const Real& operand : real.operands()) write(operand);
    }
  }

  std::unordered_map<const Atom*, size_t> atoms_;
};

class Reader {
 public:
  explicit Reader(std::span<const std::byte> bytes)
      : next_(reinterpret_cast<const char*>(bytes.data())), end_(next_ + bytes.size()) {}

  void operator()(auto&... values) { (read(values), ...); }

  template <typename T>
  T take() {
    T value{};
    read(value);
    return value;
  }

 private:
  /// Each item takes at least a byte.
  size_t take_length() {
    const auto length = take<size_t>();
    if (std::cmp_greater(length, end_ - next_)) throw protozero::end_of_buffer_exception();
    return length;
  }

  std::string_view take_text() {
    const size_t length = take_length();
    return {std::exchange(next_, next_ + length), length};
  }

  void read(auto& record) { visit_members(*this, record); }
  template <Whole T>
  void read(T& number) {
    number = static_cast<T>(protozero::decode_zigzag64(protozero::decode_varint(&next_, end_)));
  }
  void read(double& number) { number = std::bit_cast<double>(take<int64_t>()); }
  void read(DType& dtype) { dtype = known(parse_dtype(take_text())); }

  void read(std::string& text) { text = take_text(); }
  void read(std::vector<std::byte>& code) {
    const std::string_view text = take_text();
    const auto bytes = std::as_bytes(std::span(text));
    code.assign(bytes.begin(), bytes.end());
  }

  template <typename T>
  void read(std::vector<T>& items) {
    items = std::vector<T>(take_length());
    for (T& item : items) read(item);
  }
  void read(std::map<std::string, Tensor>& items) {
    for (size_t left = take_length(); left > 0; --left) read(items[take<std::string>()]);
  }
  template <typename T>
  void read(std::optional<T>& item) {
    if (take<bool>()) read(item.emplace());
  }
  template <typename... Kinds>
  void read(std::variant<Kinds...>& instruction) {
    auto kind = take<size_t>();
    ((kind-- == 0 ? read(instruction.template emplace<Kinds>()) : void()), ...);
  }

  /// The symbols are new, so sums and products are sorted again.
  void read(Expr& size) {
    size = take<int64_t>();
    for (size_t terms = take_length(); terms > 0; --terms) {
      Expr product = take<int64_t>();
      for (size_t factors = take_length(); factors > 0; --factors) product *= take_atom();
      size += product;
    }
  }

  Expr take_atom() {
    const auto number = take<size_t>();
    if (number == atoms_.size()) {
      atoms_.emplace_back();
      const Expr atom = define_atom();
      atoms_[number] = atom;
    }
    return atoms_.at(number);
  }

  /// As it was, since simplifying it again would only take time.
  Expr define_atom() {
    Atom atom{};
    (*this)(atom.kind, atom.range);
    if (atom.kind == Atom::Kind::Symbol) {
      (*this)(atom.name, atom.extent, atom.typical);
      return atom.extent ? Expr::counter(atom.name, *atom.extent)
                         : Expr::symbol(atom.name, atom.range, atom.typical);
    }
    if (atom.kind == Atom::Kind::Truncated) return truncate(take_real());
    (*this)(atom.lhs, atom.rhs);
    atom.age = std::max(atom.lhs.age(), atom.rhs.age());
    return Expr(std::make_shared<const Atom>(std::move(atom)));
  }

  Real take_real() {
    const auto kind = take<RealKind>();
    if (kind == RealKind::Number) return take<double>();
    if (kind == RealKind::Integer) return Real(take<Expr>());
    const Fn fn = known(parse_fn(take_text()));
    std::vector<Real> operands;
    while (operands.size() < info(fn).arity) operands.push_back(take_real());
    return {fn, std::move(operands)};
  }

  template <typename T>
  static T known(std::optional<T> parsed) {
    if (!parsed) fail<FormatError>("the compiled model was made by a newer Afterglow");
    return *parsed;
  }

  const char* next_;
  const char* end_;
  std::vector<Expr> atoms_;
};

}  // namespace

std::string encode(const Image& image) {
  Writer write;
  write(image);
  return std::move(write.bytes);
}

Image decode(std::span<const std::byte> bytes) try {
  return Reader(bytes).take<Image>();
} catch (const protozero::exception&) {
  fail<FormatError>("the compiled model's steps end too soon");
}

void require_known_version(uint32_t version) {
  require<FormatError>(0 < version && version <= kVersion,
                       "the compiled model has format version {}, and this Afterglow reads up to "
                       "{}: it was made by a newer version, or is damaged",
                       version, kVersion);
}

}  // namespace afterglow::image

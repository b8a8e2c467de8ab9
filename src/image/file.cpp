#include "image/file.h"

#include <cstring>

#include "base/hash.h"
#include "image/load.h"

namespace afterglow::image {
namespace {

/// The weights follow it.
struct FirstPage {
  std::array<char, kCompiledMagic.size()> magic;
  uint32_t version;
  std::array<char, 4080> zeros;
};
static_assert(sizeof(FirstPage) == 4096);

/// The encoded image comes before it, and last because only then are the weights' places known.
struct Trailer {
  uint64_t image_bytes;
  uint64_t checksum;
};

template <typename T>
T record_in(std::span<const std::byte> bytes) {
  T record{};
  std::memcpy(&record, bytes.data(), sizeof record);
  return record;
}

void check_magic(std::span<const std::byte> file) {
  require<FormatError>(!file.empty(), "the file is empty");
  const std::string_view start(reinterpret_cast<const char*>(file.data()),
                               std::min(file.size(), kCompiledMagic.size()));
  if (kCompiledMagic.starts_with(start)) return;
  require<FormatError>(start != kSavedMagic,
                       "this is a saved model, and not a compiled one: use `load`, or compile it "
                       "with `afterglow compile FILE -o model.agx`");
  fail<FormatError>(
      "this is not a compiled Afterglow model, such as `afterglow compile FILE -o model.agx` "
      "makes, or its first bytes are damaged");
}

}  // namespace

void write_file(const Sink& sink, const std::function<Image(WeightWriter&)>& compile) {
  FirstPage first{.version = kVersion};
  kCompiledMagic.copy(first.magic.data(), first.magic.size());
  sink(std::as_bytes(std::span(&first, 1)));
  WeightWriter weights(sink);
  const std::string encoded = encode(compile(weights));
  const auto bytes = std::as_bytes(std::span(encoded));
  const Trailer trailer{bytes.size(), hash(bytes)};
  sink(bytes);
  sink(std::as_bytes(std::span(&trailer, 1)));
}

serving::Module load_file(const std::string& path, runtime::Team team) {
  platform::Mapping mapping{platform::File(path)};
  std::span<const std::byte>& rest = mapping.bytes;
  check_magic(rest);
  constexpr std::string_view kDamaged = "the file is truncated or damaged";
  require<FormatError>(rest.size() > sizeof(FirstPage) + sizeof(Trailer), "{}", kDamaged);
  require_known_version(record_in<FirstPage>(rest).version);
  const auto trailer = record_in<Trailer>(rest.last(sizeof(Trailer)));
  rest = rest.first(rest.size() - sizeof(Trailer)).subspan(sizeof(FirstPage));
  require<FormatError>(trailer.image_bytes <= rest.size() &&
                           hash(rest.last(trailer.image_bytes)) == trailer.checksum,
                       "{}: its code fails its checksum", kDamaged);
  Image image = decode(rest.last(trailer.image_bytes));
  rest = rest.first(rest.size() - trailer.image_bytes);
  return load(std::move(image), mapping, team);
}

}  // namespace afterglow::image

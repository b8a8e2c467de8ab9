#include "bundle/kernel_text.h"

#include <algorithm>
#include <cctype>

#include "base/format.h"
#include "bundle_texts.h"

namespace afterglow::bundle {

std::string upper(std::string text) {
  for (char& c : text) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  return text;
}

std::string target_names(const image::Image& image) {
  std::string text;
  for (const image::Build& build : image.builds) text += (text.empty() ? "" : ", ") + build.target;
  return text;
}

std::string kernel_name(const std::string& bundle, size_t number) {
  return fmt::format("{}_kernel{}", bundle, number);
}

std::string kernel_text(const std::string& bundle, std::span<const std::string> objects) {
  const bool converts_float16 = std::ranges::any_of(objects, [](const std::string& object) {
    return object.find("__extendhfsf2") != std::string::npos ||
           object.find("__truncsfhf2") != std::string::npos;
  });
  std::string text(converts_float16 ? kFloat16Text : "");
  for (size_t i = 0; i < objects.size(); ++i)
    text += fmt::format("kernel_function {};\n", kernel_name(bundle, i));
  return text;
}

}  // namespace afterglow::bundle

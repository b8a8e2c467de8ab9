#include "base/error.h"

namespace afterglow {

void unreachable(std::string_view what, std::source_location where) {
  const std::string_view path = where.file_name();
  fail<InternalError>("internal error in Afterglow at {}:{} ({}); please report it",
                      path.substr(path.rfind('/') + 1), where.line(), what);
}

}  // namespace afterglow

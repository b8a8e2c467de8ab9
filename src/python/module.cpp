#include <system_error>

#include "base/error.h"
#include "frontend/onnx/blockers.h"
#include "python/bindings.h"

namespace afterglow::python {
namespace {

nb::object from_errors(const char* name) {
  return nb::module_::import_("afterglow._errors").attr(name);
}

void raise(const char* class_name, const std::exception& error) {
  PyErr_SetObject(from_errors(class_name).ptr(), to_str(error.what()).ptr());
}

void raise_with_blockers(const onnx::BlockedError& error) {
  nb::list blockers;
  for (const auto& [op, node, reason] : error.blockers)
    blockers.append(from_errors("Blocker")(to_str(op), to_str(reason), to_str(node)));
  PyErr_SetObject(from_errors("UnsupportedError").ptr(),
                  nb::make_tuple(to_str(error.what()), blockers).ptr());
}

void translate_exception(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const IndexError& error) {
    raise("OutOfRangeError", error);
  } catch (const FormatError& error) {
    raise("FormatError", error);
  } catch (const std::system_error& error) {
    PyErr_SetObject(PyExc_OSError, nb::make_tuple(error.code().value(), error.what()).ptr());
  } catch (const InputError& error) {
    raise("InputError", error);
  } catch (const onnx::BlockedError& error) {
    raise_with_blockers(error);
  } catch (const UnsupportedError& error) {
    raise("UnsupportedError", error);
  } catch (const Error& error) {
    raise("Error", error);
  } catch (const InternalError& error) {
    raise("InternalError", error);
  }
}

}  // namespace

std::shared_ptr<const nb::object> share(nb::object object) {
  return {new nb::object(std::move(object)), [](const nb::object* held) {
            if (!nb::is_alive()) return;
            const nb::gil_scoped_acquire acquired;
            delete held;
          }};
}

nb::object to_str(std::string_view text) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the length is passed too
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

nb::tuple to_tuple(const Ints& numbers) {
  nb::list items;
  for (const int64_t number : numbers) items.append(number);
  return nb::tuple(items);
}

}  // namespace afterglow::python

NB_MODULE(_core, module) {
  using namespace afterglow::python;
  nb::set_leak_warnings(false);  // users' compiled models may live until the process ends
  nb::register_exception_translator(translate_exception);
  bind_importer(module);
  bind_options(module);
  bind_report(module);
  bind_tuning(module);
  bind_compiler(module);
  bind_model(module);
  bind_ahead(module);
  bind_caller(module);
  bind_generator(module);
  bind_contents(module);
  bind_onnx(module);
}

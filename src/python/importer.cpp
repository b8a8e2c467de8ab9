#include "frontend/aten/importer.h"

#include <nanobind/stl/complex.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "base/error.h"
#include "passes/passes.h"
#include "python/bindings.h"
#include "python/dlpack.h"
#include "python/sizes.h"

namespace afterglow::python {
namespace {

using aten::Argument;
using aten::Importer;
using aten::Tensor;

nb::object to_python(const Argument& result);
Argument from_python(nb::handle value);

/// The stable ABI has no PyFunction_Check.
bool is_function(nb::handle value) {
  static nb::handle type;  // the GIL guards it
  if (!type) type = nb::object(nb::module_::import_("types").attr("FunctionType")).release();
  return value.type().is(type);
}

Argument::Function function_for(nb::handle callable) {
  return [callable](const Argument::List& arguments) {
    return from_python(callable(to_python(arguments))).list();
  };
}

Argument from_python(nb::handle value) {
  if (value.is_none()) return {};
  if (nb::isinstance<Tensor>(value)) return nb::cast<Tensor>(value);
  if (nb::isinstance<Expr>(value)) return nb::cast<Expr>(value);
  if (nb::isinstance<Real>(value)) return nb::cast<Real>(value);
  if (nb::isinstance<DType>(value)) return nb::cast<DType>(value);
  if (nb::isinstance<aten::ComplexType>(value)) return nb::cast<aten::ComplexType>(value);
  if (nb::isinstance<aten::DataNumber>(value)) return nb::cast<aten::DataNumber>(value);
  if (PyComplex_Check(value.ptr())) return nb::cast<std::complex<double>>(value);
  if (is_function(value)) return function_for(value);
  if (nb::isinstance<nb::bool_>(value)) return nb::cast<bool>(value);
  if (nb::isinstance<nb::float_>(value)) return nb::cast<double>(value);
  if (nb::isinstance<nb::str>(value)) return nb::cast<std::string>(value);
  if (int64_t integer = 0; nb::try_cast(value, integer, false)) return Expr(integer);
  require<UnsupportedError>(nb::isinstance<nb::list>(value), "argument {} is not supported",
                            nb::repr(value).c_str());
  Argument::List items;
  for (const nb::handle item : value) items.push_back(from_python(item));
  return items;
}

nb::object to_python(const Expr& size) {
  return size.is_constant() ? nb::int_(size.value()) : nb::cast(size);
}

nb::object to_python(const Argument& result) {
  if (!result) return nb::none();
  if (result.is<Tensor>()) return nb::cast(result.tensor());
  if (result.is<Expr>()) return to_python(result.size());
  if (result.is<Real>()) return nb::cast(result.real());
  if (result.is<bool>()) return nb::bool_(result.flag());
  if (result.is<double>()) return nb::float_(result.number());
  nb::list items;
  for (const Argument& item : result.list()) items.append(to_python(item));
  return items;
}

nb::object call(Importer& importer, std::string_view name, const nb::dict& arguments,
                std::string layer, std::string source) {
  std::vector<aten::NamedArgument> named;
  for (const auto [key, value] : arguments)
    named.push_back({nb::cast<std::string>(key), from_python(value)});
  return to_python(
      importer.call(name, named, {.layer = std::move(layer), .source = std::move(source)}));
}

Tensor deferred_weight(Importer& importer, DType dtype, const Ints& shape, nb::object load,
                       std::string name) {
  return importer.deferred_weight(
      {dtype, to_shape(shape)},
      [load = share(std::move(load))] {
        const nb::gil_scoped_acquire acquired;
        const nb::object tensor = (*load)();
        return Array(view_of(tensor, "weight"), share(tensor));
      },
      std::move(name));
}

/// A new tensor that holds `contents`, and that `may_share` the memory of `tensor`.
Tensor with_contents(const Tensor& tensor, const Tensor& contents, bool may_share) {
  const auto part = [&](const Tensor& own) {
    return may_share ? tensor.view_or_copy(own.value()) : Tensor(own.value());
  };
  return contents.is_complex() ? Tensor::complex(part(contents), part(contents.imaginary()))
                               : part(contents);
}

}  // namespace

void bind_importer(nb::module_& module) {
  nb::enum_<DType> dtypes(module, "DType");
  for (const DTypeRow& row : kDTypes) dtypes.value(std::string(row.long_name).c_str(), row.dtype);

  bind_sizes(module);
  nb::class_<Tensor>(module, "Tensor")
      .def_prop_ro("dtype", [](const Tensor& tensor) { return tensor.value().dtype(); })
      .def_prop_ro("shape",
                   [](const Tensor& tensor) {
                     nb::list sizes;
                     for (const Expr& size : tensor.value().shape()) sizes.append(to_python(size));
                     return sizes;
                   })
      .def_prop_ro("is_complex", &Tensor::is_complex)
      .def("copy", [](const Tensor& tensor) { return with_contents(tensor, tensor, false); })
      .def("view_or_copy", [](const Tensor& tensor, const Tensor& contents) {
        return with_contents(tensor, contents, true);
      });

  nb::class_<aten::DataNumber>(module, "DataNumber").def_static("of", [](const Tensor& box) {
    return aten::DataNumber{box.value()};
  });
  nb::class_<aten::ComplexType>(module, "ComplexType").def(nb::init<DType>());
  const nb::class_<graph::Graph::Mark> marks(module, "Mark");

  nb::class_<aten::Imported>(module, "Imported")
      .def("has_equal_halves",
           [](aten::Imported& imported) {
             return passes::has_equal_halves(std::move(imported.graph));
           })
      .def_prop_ro("written",
                   [](const aten::Imported& imported) { return imported.graph.writes().inputs; })
      .def_prop_ro("results", [](const aten::Imported& imported) {
        nb::list pairs;
        for (const auto [is_input, position] : imported.results) {
          pairs.append(nb::make_tuple(is_input, position));
        }
        return pairs;
      });

  nb::class_<Importer>(module, "Importer")
      .def("__init__",
           [](Importer* self, DType default_float) { new (self) Importer({default_float, true}); })
      .def("state",
           [](Importer& importer, std::string name, DType dtype, const Shape& shape) {
             return importer.state(std::move(name), {dtype, shape});
           })
      .def("input",
           [](Importer& importer, std::string name, DType dtype, const Shape& shape) {
             return importer.input(std::move(name), {dtype, shape});
           })
      .def("changing_weight",
           [](Importer& importer, std::string name, DType dtype, const Shape& shape) {
             return importer.changing_weight(std::move(name), {dtype, shape});
           })
      .def("weight",
           [](Importer& importer, nb::handle tensor, std::string_view name) {
             return importer.weight(Array(view_of(tensor, name), nullptr));
           })
      .def("deferred_weight", deferred_weight)
      .def_prop_ro("conditions", [](const Importer& importer) { return importer.conditions(); })
      .def("add_condition", &Importer::add_condition)
      .def("mark", &Importer::mark)
      .def("abandon_since", &Importer::abandon_since)
      .def("call", call)
      .def("finish", [](Importer& importer, const std::vector<Tensor>& results) {
        return std::move(importer).finish(results);
      });

  module.def("is_defined",
             [](std::string_view name) { return aten::is_defined(name, {.is_traced = true}); });
  module.def("operator_names", aten::operator_names);
}

}  // namespace afterglow::python

// Notices that a model's attributes have changed. It runs before each call of an optimized model,
// over thousands of them, so it compares addresses and reads none of the objects.
#include <algorithm>
#include <vector>

#include "python/bindings.h"

namespace afterglow::python {
namespace {

/// Gives `visit` a dict's keys and values or a list's items, until it returns false.
template <typename Visit>
bool all_items(nb::handle container, Visit visit) {
  PyObject* const raw = container.ptr();
  if (PyDict_Check(raw)) {
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t position = 0; PyDict_Next(raw, &position, &key, &value) != 0;) {
      if (!visit(key) || !visit(value)) return false;
    }
    return true;
  }
  for (Py_ssize_t i = 0, count = PyList_Size(raw); i < count; ++i) {
    if (!visit(PyList_GetItem(raw, i))) return false;
  }
  return true;
}

/// Python keeps the containers and their items alive, so that no address is used again and the
/// garbage collector sees the references.
class Contents {
 public:
  explicit Contents(const nb::list& containers) {
    for (const nb::handle container : containers) {
      if (!PyDict_Check(container.ptr()) && !PyList_Check(container.ptr()))
        throw nb::type_error("expected dicts and lists");
      all_items(container, [&](PyObject* item) {
        items_.push_back(item);
        return true;
      });
      containers_.push_back({container, items_.size()});
    }
  }

  nb::list changed() const {
    nb::list positions;
    size_t next = 0;
    for (size_t i = 0; i < containers_.size(); ++i) {
      constexpr size_t kAhead = 8;  // the model has just pushed them all out of the caches
      __builtin_prefetch(containers_[std::min(i + kAhead, containers_.size() - 1)].object.ptr());
      const auto& [container, end] = containers_[i];
      const auto is_next = [&](PyObject* item) {
        if (next == end) return false;
        return items_[next++] == item;
      };
      if (!all_items(container, is_next) || next != end) positions.append(i);
      next = end;
    }
    return positions;
  }

 private:
  struct Container {
    nb::handle object;
    size_t end;  // of its items
  };

  std::vector<Container> containers_;
  std::vector<const PyObject*> items_;
};

}  // namespace

void bind_contents(nb::module_& module) {
  nb::class_<Contents>(module, "Contents")
      .def(nb::init<const nb::list&>())
      .def("changed", &Contents::changed);
}

}  // namespace afterglow::python

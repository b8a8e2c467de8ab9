// Builds and calls generators, on NumPy's arrays.
#include "driver/generator.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include "frontend/aten/importer.h"
#include "python/bindings.h"
#include "python/dlpack.h"
#include "python/unlocked.h"

namespace afterglow::python {
namespace {

using namespace generate;

/// Of contiguous i64 or f32, which it shares.
nb::object to_numpy(const Array& x) {
  const std::vector<size_t> shape(x.shape().begin(), x.shape().end());
  const nb::capsule owner(new Array(x),
                          [](void* held) noexcept { delete static_cast<Array*>(held); });
  const auto dtype = x.dtype() == DType::F32 ? nb::dtype<float>() : nb::dtype<int64_t>();
  return nb::ndarray<nb::numpy>(x.view().data, shape.size(), shape.data(), owner, nullptr, dtype)
      .cast();
}

nb::list to_numpy(const std::vector<Array>& arrays) {
  nb::list converted;
  for (const Array& x : arrays) converted.append(to_numpy(x));
  return converted;
}

std::optional<Array> optional_array(nb::handle array, std::string_view name) {
  return array.is_none() ? std::nullopt : std::optional(borrow_array(array, name, false));
}

Response run(const Generator& generator, Request request, std::string settings,
             Conversation* conversation, nb::handle on_tokens, nb::handle noise, int threads) {
  request.settings = std::move(settings);
  request.conversation = conversation;
  request.team = current_team(threads);
  if (!on_tokens.is_none()) {
    request.hooks.on_tokens = [&](const Array& tokens) {
      const nb::gil_scoped_acquire acquired;
      on_tokens(to_numpy(tokens));
      return true;
    };
  }
  if (!noise.is_none()) {
    request.hooks.noise = [&](std::span<float> numbers) {
      const nb::gil_scoped_acquire acquired;
      noise(nb::ndarray<nb::numpy, float>(numbers.data(), {numbers.size()})
                .cast(nb::rv_policy::reference));
    };
  }
  const Unlocked unlocked;
  return generator.generate(request);
}

nb::object score(const Generator& generator, Request request, int threads) {
  request.team = current_team(threads);
  return to_numpy([&] {
    const Unlocked unlocked;
    return generator.score(request);
  }());
}

std::vector<Segment> transcribe(const Generator& generator, nb::handle samples,
                                const std::string& settings, nb::handle on_segment, int threads) {
  const Array borrowed = borrow_array(samples, "samples", false);
  const runtime::Team team = current_team(threads);
  const Unlocked unlocked;
  return generator.transcribe(borrowed, settings, team, [&](const Segment& segment) {
    const nb::gil_scoped_acquire acquired;
    on_segment(Segment(segment));
    return true;
  });
}

std::vector<graph::Graph> graphs_of(const std::vector<aten::Imported*>& imported) {
  std::vector<graph::Graph> graphs;
  graphs.reserve(imported.size());
  for (aten::Imported* own : imported) graphs.push_back(std::move(own->graph));
  return graphs;
}

serving::Module build(aten::Imported& step, const std::vector<aten::Imported*>& encoder,
                      const std::vector<aten::Imported*>& features, Attachments attachments,
                      compiler::Options options, std::optional<int64_t> bits,
                      std::vector<Request> calibration) {
  options.team = current_team();
  std::optional<driver::Quantization> quantization;
  if (bits) quantization = {*bits, std::move(calibration)};
  const Unlocked unlocked;
  return driver::build_generator(
      {std::move(step.graph), graphs_of(encoder), graphs_of(features), std::move(attachments)},
      std::move(options), quantization);
}

void bind_results(nb::module_& module) {
  nb::class_<Segment>(module, "Segment")
      .def_ro("start", &Segment::start)
      .def_ro("end", &Segment::end)
      .def_ro("tokens", &Segment::tokens);
  nb::class_<Response>(module, "Response")
      .def_ro("segments", &Response::segments)
      .def_prop_ro("sequences", [](const Response& r) { return r.found.sequences; })
      .def_prop_ro("padding", [](const Response& r) { return r.found.padding; })
      .def_prop_ro("has_filled_context",
                   [](const Response& r) { return r.found.has_filled_context; })
      .def_prop_ro("sequence_scores", [](const Response& r) { return r.found.sequence_scores; })
      .def_prop_ro("beam_indices", [](const Response& r) { return r.found.beam_indices; })
      .def_prop_ro("scores", [](const Response& r) { return to_numpy(r.found.scores); })
      .def_prop_ro("logits", [](const Response& r) { return to_numpy(r.found.logits); })
      .def_prop_ro("wants_record",
                   [](const Response& r) { return r.settings.return_dict_in_generate; })
      .def_prop_ro("has_timestamps",
                   [](const Response& r) {
                     return r.settings.speech && r.settings.speech->return_timestamps;
                   })
      .def_prop_ro("wants_segments", [](const Response& r) {
        return r.settings.speech && r.settings.speech->return_segments;
      });
}

}  // namespace

void bind_generator(nb::module_& module) {
  bind_results(module);
  nb::class_<Request>(module, "Request")
      .def(
          "__init__",
          [](Request* self, nb::handle inputs, nb::handle mask, nb::handle decoder_ids) {
            new (self) Request{borrow_array(inputs, "inputs", false),
                               optional_array(mask, "attention_mask"),
                               optional_array(decoder_ids, "decoder_input_ids")};
          },
          nb::arg(), nb::arg().none(), nb::arg().none());
  nb::class_<Conversation>(module, "Conversation")
      .def_prop_ro("reused",
                   [](Conversation& conversation) {
                     const auto turn = take_turn(conversation.turns);
                     return conversation.reused;
                   })
      .def_prop_ro("tokens", [](Conversation& conversation) {
        const auto turn = take_turn(conversation.turns);
        return conversation.sequence.tokens;
      });
  nb::class_<Generator>(module, "Generator")
      .def(nb::init<serving::Module>())
      .def_prop_ro("module", &Generator::module)
      .def_prop_ro("vocabulary", [](const Generator& g) { return g.network().vocabulary(); })
      .def_prop_ro("context", [](const Generator& g) { return g.network().context(); })
      .def("new_conversation", &Generator::new_conversation)
      .def("generate", run, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(),
           nb::arg().none(), nb::arg())
      .def("score", score)
      .def("transcribe", transcribe);
  module.def("build_generator", build, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none(), nb::arg());
}

}  // namespace afterglow::python

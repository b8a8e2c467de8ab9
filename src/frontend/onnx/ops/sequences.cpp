// Sequences and optionals. They exist only while importing, so a sequence's length must be known.
#include "frontend/onnx/operators.h"
#include "frontend/onnx/ops/slicing.h"

namespace afterglow::onnx {
namespace {

using Sequence = Item::Sequence;

constexpr int64_t kLongest = 4096;

const Sequence& sequence_at(const Operation& op, size_t position) {
  const Item& item = op.item(position);
  if (!item.sequence) fail("input {} is not a sequence", position);
  return *item.sequence;
}

Results holding(Sequence tensors) {
  require<UnsupportedError>(std::ssize(tensors) <= kLongest, "a sequence has more than {} tensors",
                            kLongest);
  return {Item(std::move(tensors))};
}

/// From the input at `position`, or else the last. `spare` is 1 if the end is a place too.
int64_t place_in_sequence(const Operation& op, size_t position, int64_t spare) {
  const int64_t length = std::ssize(sequence_at(op, 0));
  const int64_t given = op.optional(position) ? op.fixed(position).to_int() : length + spare - 1;
  require(-length <= given && given < length + spare, "position {} is out of range for {} tensors",
          given, length);
  return given < 0 ? given + length : given;
}

Results split_to_sequence(const Operation& op) {
  const int64_t axis = op.axis(op[0].rank(), 0);
  const bool keeps_axis = op.flag("keepdims", true) || op.optional(1);
  Shape lengths;
  if (op.optional(1) && op[1].rank() > 0) {
    lengths = op.folder().shape(op[1]);
  } else {
    const int64_t each = op.optional(1) ? op.fixed(1).to_int() : 1;
    require(each > 0, "the length of a part is not positive");
    for (int64_t rest = op[0].size(axis).value(); rest > 0 && std::ssize(lengths) <= kLongest;
         rest -= each)
      lengths.emplace_back(std::min(each, rest));
    require<UnsupportedError>(std::ssize(lengths) <= kLongest,
                              "a sequence has more than {} tensors", kLongest);
  }
  Sequence parts = split(op, op[0], axis, lengths);
  for (Value& part : parts) part = keeps_axis ? part : remove_axes(part, {axis});
  return holding(std::move(parts));
}

Value concat_from_sequence(const Operation& op) {
  Sequence parts = sequence_at(op, 0);
  require(!parts.empty(), "the sequence is empty");
  const bool stacks = op.flag("new_axis");
  const int64_t axis = op.axis(parts[0].rank() + (stacks ? 1 : 0));
  for (Value& part : parts) {
    require(part.rank() >= axis, "the tensors differ in rank");
    if (stacks) part = insert_axis(part, axis);
  }
  return concatenated(op, std::move(parts), axis);
}

Results sequence_map(const Operation& op) {
  const GraphProto& body = op.subgraph("body");
  std::vector<Sequence> outputs(body.outputs.size());
  const size_t length = sequence_at(op, 0).size();
  for (size_t i = 0; i < length; ++i) {
    std::vector<Item> arguments;
    for (size_t position = 0; position < op.input_count(); ++position) {
      const std::optional<Sequence>& all = op.item(position).sequence;
      require(!all || all->size() == length, "the sequences differ in length");
      arguments.emplace_back(all ? (*all)[i] : op[position]);
    }
    const Results results = op.import(body, arguments);
    for (size_t k = 0; k < outputs.size(); ++k) {
      require(static_cast<bool>(results[k].tensor), "its body must return tensors");
      outputs[k].push_back(results[k].tensor);
    }
  }
  Results results;
  for (Sequence& output : outputs) results.emplace_back(std::move(output));
  return results;
}

}  // namespace

void define_sequences(Operators& operators) {
  operators.define("SequenceEmpty", [](const Operation& op) {
    op.ignore({"dtype"});
    return holding({});
  });
  operators.define("SequenceConstruct", [](const Operation& op) { return holding(op.tensors()); });
  operators.define("SequenceLength", [](const Operation& op) {
    return scalar(op.graph(), DType::I64, sequence_at(op, 0).size());
  });
  operators.define("SequenceAt", [](const Operation& op) {
    return sequence_at(op, 0)[place_in_sequence(op, 1, 0)];
  });
  operators.define("SequenceInsert", [](const Operation& op) {
    Sequence tensors = sequence_at(op, 0);
    tensors.insert(tensors.begin() + place_in_sequence(op, 2, 1), op[1]);
    return holding(std::move(tensors));
  });
  operators.define("SequenceErase", [](const Operation& op) {
    Sequence tensors = sequence_at(op, 0);
    require(!tensors.empty(), "the sequence is empty");
    tensors.erase(tensors.begin() + place_in_sequence(op, 1, 0));
    return holding(std::move(tensors));
  });
  operators.define("SplitToSequence", split_to_sequence);
  operators.define("ConcatFromSequence", concat_from_sequence);
  operators.define("SequenceMap", sequence_map);

  operators.define("Optional", [](const Operation& op) {
    op.ignore({"type"});
    return Results{op.item(0)};
  });
  operators.define("OptionalHasElement", [](const Operation& op) {
    return scalar(op.graph(), DType::Bool, static_cast<bool>(op.item(0)));
  });
  operators.define("OptionalGetElement", [](const Operation& op) {
    require(static_cast<bool>(op.item(0)), "the optional is empty");
    return Results{op.item(0)};
  });
}

}  // namespace afterglow::onnx

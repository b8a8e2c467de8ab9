// Protobuf's wire format, through protozero. That has only headers and no registry of messages, so
// it cannot clash with another protobuf in the process.
#pragma once

#include <protozero/pbf_reader.hpp>

#include <string_view>
#include <vector>

#include "base/error.h"

namespace afterglow::onnx {

using Message = protozero::pbf_reader;
using WireType = protozero::pbf_wire_type;

/// protozero only asserts the wire type.
inline Message& expecting(Message& message, WireType type) {
  require<FormatError>(message.wire_type() == type, "a field has the wrong encoding");
  return message;
}

inline std::string_view bytes_in(Message& message) {
  const protozero::data_view view = expecting(message, WireType::length_delimited).get_view();
  return {view.data(), view.size()};
}
inline std::string text_in(Message& message) { return std::string(bytes_in(message)); }
inline Message message_in(Message& message) {
  return expecting(message, WireType::length_delimited).get_message();
}
inline int64_t integer_in(Message& message) {
  return expecting(message, WireType::varint).get_int64();
}

/// A repeated field may come packed or one by one.
inline void append_integers(Message& message, std::vector<int64_t>& all) {
  if (message.wire_type() != WireType::length_delimited) return all.push_back(integer_in(message));
  for (const int64_t integer : message.get_packed_int64()) all.push_back(integer);
}

inline void append_floats(Message& message, std::vector<double>& all) {
  if (message.wire_type() != WireType::length_delimited)
    return all.push_back(expecting(message, WireType::fixed32).get_float());
  for (const float number : message.get_packed_float()) all.push_back(number);
}

/// A StringStringEntryProto.
inline std::pair<std::string, std::string> entry_in(Message& message) {
  std::pair<std::string, std::string> entry;
  for (Message fields = message_in(message); fields.next();) {
    if (fields.tag() > 2) {
      fields.skip();
    } else {
      std::string& part = fields.tag() == 1 ? entry.first : entry.second;
      part = text_in(fields);
    }
  }
  return entry;
}

}  // namespace afterglow::onnx

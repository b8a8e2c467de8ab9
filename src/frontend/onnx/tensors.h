// TensorProto, whose elements may be raw bytes, typed fields or part of another file.
#pragma once

#include <span>

#include "frontend/onnx/proto.h"
#include "frontend/onnx/wire.h"

namespace afterglow::onnx {

/// Reads the tensors of one model.
class TensorReader {
 public:
  /// Messages lie in `contents`, which is a copy of the source's bytes that need not outlive this.
  TensorReader(storage::Source source, const char* contents, std::filesystem::path path)
      : source_(std::move(source)), contents_(contents), path_(std::move(path)) {}

  /// Throws FormatError unless there is as much data as the shape needs.
  TensorProto read(Message message);

 private:
  struct Fields;
  struct Extent;

  Extent external_extent(const Fields& fields, int64_t bytes);
  graph::Fetch fetcher(const Fields& fields, const TensorType& type);

  storage::Source source_;
  const char* contents_;
  std::filesystem::path path_;
  std::map<std::string, storage::Source> external_;
  int64_t count_ = 0;
};

}  // namespace afterglow::onnx

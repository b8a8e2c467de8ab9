#include <mutex>

#include "compiler/compiler.h"

namespace afterglow::compiler {
namespace {

class Recorder final : public runtime::Executable {
 public:
  Recorder(std::shared_ptr<const runtime::Executable> probed, size_t first_reading, Readings record)
      : probed_(std::move(probed)), signature_(probed_->signature()), record_(std::move(record)) {
    signature_.outputs.resize(first_reading);
  }

  const runtime::Signature& signature() const override { return signature_; }

  void run(const runtime::CallFrame& call, Sizes& sizes) const override {
    std::vector<Array> readings;
    std::vector<std::byte*> outputs(call.outputs.begin(), call.outputs.end());
    for (const runtime::Parameter& reading :
         trimmed(probed_->signature().outputs, std::ssize(outputs), 0)) {
      outputs.push_back(
          readings.emplace_back(reading.type.dtype, sizes(reading.type.shape)).view().data);
    }
    runtime::CallFrame longer = call;
    longer.outputs = outputs;
    probed_->run(longer, sizes);
    const std::scoped_lock lock(mutex_);
    record_(readings);
  }

 private:
  std::shared_ptr<const runtime::Executable> probed_;
  runtime::Signature signature_;
  Readings record_;
  mutable std::mutex mutex_;
};

}  // namespace

std::shared_ptr<const runtime::Executable> with_readings(
    std::shared_ptr<const runtime::Executable> probed, size_t first_reading, Readings record) {
  return std::make_shared<const Recorder>(std::move(probed), first_reading, std::move(record));
}

}  // namespace afterglow::compiler

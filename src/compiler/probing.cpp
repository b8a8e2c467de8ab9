#include <mutex>

#include "compiler/backends.h"

namespace afterglow::compiler {
namespace {

class Recorder final : public runtime::Executable {
 public:
  Recorder(std::shared_ptr<const runtime::Executable> probed, size_t first_reading,
           quantize::Probe probe, std::shared_ptr<quantize::Calibration> calibration)
      : probed_(std::move(probed)),
        signature_(probed_->signature()),
        probe_(probe),
        calibration_(std::move(calibration)) {
    signature_.outputs.resize(first_reading);
  }

  const runtime::Signature& signature() const override { return signature_; }

  void run(const runtime::CallFrame& call, Sizes& sizes) const override {
    std::vector<Array> readings;
    std::vector<std::byte*> outputs(call.outputs.begin(), call.outputs.end());
    for (const runtime::Parameter& reading :
         trimmed(probed_->signature().outputs, std::ssize(outputs), 0)) {
      outputs.push_back(
          readings.emplace_back(reading.type.dtype, to_ints(reading.type.shape)).view().data);
    }
    runtime::CallFrame longer = call;
    longer.outputs = outputs;
    probed_->run(longer, sizes);
    const std::scoped_lock lock(mutex_);
    calibration_->record(probe_, readings);
  }

 private:
  std::shared_ptr<const runtime::Executable> probed_;
  runtime::Signature signature_;
  quantize::Probe probe_;
  std::shared_ptr<quantize::Calibration> calibration_;
  mutable std::mutex mutex_;
};

}  // namespace

std::shared_ptr<const runtime::Executable> with_readings_recorded(
    std::shared_ptr<const runtime::Executable> probed, size_t first_reading,
    const Options& options) {
  if (!options.probe) return probed;
  return std::make_shared<const Recorder>(std::move(probed), first_reading, *options.probe,
                                          options.calibration);
}

}  // namespace afterglow::compiler

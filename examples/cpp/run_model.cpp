// Runs a saved float32 model on ones, and prints the sum of each output. Sizes that vary are 3.
#include <afterglow/afterglow.hpp>

#include <algorithm>
#include <iostream>
#include <numeric>

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::cerr << "usage: run_model model.afterglow\n";
    return 2;
  }
  const afterglow::Model model(argv[1]);

  std::vector<afterglow::Tensor> inputs;
  for (const afterglow_tensor_info& info : model.inputs()) {
    std::vector<int64_t> shape(info.shape, info.shape + info.rank);
    for (int64_t& size : shape) size = size < 0 ? 3 : size;
    afterglow::Tensor& input = inputs.emplace_back(AFTERGLOW_FLOAT32, shape);
    std::fill_n(input.data<float>(), input.size(), 1.0F);
  }
  std::vector<afterglow_tensor> views;
  for (afterglow::Tensor& input : inputs) views.push_back(input.view());

  for (const afterglow::Tensor& output : model.run(views)) {
    if (output.dtype() != AFTERGLOW_FLOAT32) continue;
    std::cout << std::accumulate(output.data<float>(), output.data<float>() + output.size(), 0.0)
              << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

// Runs a saved lowered module on [[1, 2]], without Python.
#include <ATen/ops/arange.h>
#include <torch/csrc/jit/serialization/import.h>

#include <iostream>

int main(int /*argc*/, char** argv) try {
  const at::Tensor input = at::arange(1, 3, at::kFloat).view({1, 2});
  std::cout << torch::jit::load(argv[1]).forward({input}).toTensor().sum().item<float>() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

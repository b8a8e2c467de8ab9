"""The demo and the benchmark, and the models that they and the tests share."""

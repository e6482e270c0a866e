"""A private Ollama and small models for the demo, the tests and the benchmarks."""

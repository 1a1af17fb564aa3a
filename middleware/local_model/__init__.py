"""The built-in model: a llama.cpp server used when no upstream is configured."""

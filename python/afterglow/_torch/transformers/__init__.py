"""What is particular to Hugging Face's transformers, which stays optional."""

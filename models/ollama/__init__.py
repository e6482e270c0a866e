"""Models served by Ollama. Imported only when one is used."""

"""Real prompt caches on this machine: llama.cpp servers behind nginx or the Portkey gateway."""

"""Video diffusion transformers, read in one pass over one clean frame."""

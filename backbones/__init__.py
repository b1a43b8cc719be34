"""Images and an instruction in, eight hidden states out."""

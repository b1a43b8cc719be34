"""`octap doctor gpu=true`: every backbone family at full size, through the real training code."""

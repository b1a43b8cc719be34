"""An adapter for each kind of pretrained model."""

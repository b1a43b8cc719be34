"""GroundingPI and LocateAnything: a MoonViT tower and a Qwen decoder, from native parts."""

{
  "benchmarks": [
    "tabletop"
  ],
  "backbones": [
    "dinov2_small"
  ],
  "seeds": [
    0
  ],
  "settings": {
    "backbone.name": "tiny",
    "backbone.model.path": "models/vision",
    "backbone.text_model.path": "models/text",
    "backbone.taps": "1",
    "policy": "small",
    "policy.blocks": "2",
    "policy.width": "8",
    "policy.ffn_width": "8",
    "train.updates": "4",
    "train.batch_size": "2",
    "train.log_every": "1",
    "train.checkpoint_every": "2",
    "train.precision": "float32",
    "data.root": "data",
    "eval.episodes": "2",
    "eval.videos": "0",
    "eval.workers": "1",
    "eval.precision": "float32",
    "eval.step_limit": "8"
  }
}

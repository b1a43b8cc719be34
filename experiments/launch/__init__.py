"""Commands run through Hydra's launchers."""

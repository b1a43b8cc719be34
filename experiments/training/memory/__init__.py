"""How much GPU memory a run takes, and the layout that makes it fit."""

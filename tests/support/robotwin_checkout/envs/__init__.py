"""A double of RoboTwin's top-level package, which has the same name as one of Octap's."""

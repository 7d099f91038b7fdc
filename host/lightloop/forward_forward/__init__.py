"""Forward-Forward: each layer learns from its own loss, so no error crosses the physics."""

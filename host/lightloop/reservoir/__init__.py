"""The deep delay reservoir and its learning rules."""

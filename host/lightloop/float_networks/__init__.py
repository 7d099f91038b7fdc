"""The aDFA paper's other networks, and the rules that it compares, in float32 on the host."""

"""The modelled bench: a modulator in a delay loop, its true values and its drift."""

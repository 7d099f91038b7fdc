"""The peers that `lightloop bench` times beside a device, and how it times them."""

"""The network that trains: the followed steps, with quantizers among them."""

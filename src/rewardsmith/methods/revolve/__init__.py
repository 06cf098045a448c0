"""REvolve (RishiHazra/Revolve). Adds the strategy `islands`, which evolves separate populations of rewards."""

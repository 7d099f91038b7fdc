"""What every kind of network shares: estimators, epochs, losses, the optimiser and saved runs."""

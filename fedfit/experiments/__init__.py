"""The experiments of the two papers, and the simulations behind them."""

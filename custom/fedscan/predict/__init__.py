"""Using a saved model, with nothing but its folder."""

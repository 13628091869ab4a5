"""All that knows Keras's insides: private names, weights, graphs, losses and model files."""

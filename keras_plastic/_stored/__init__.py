"""What can be read of stored runs and classifiers without Keras, which takes seconds to load."""

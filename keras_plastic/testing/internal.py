"""What `testing` offers to the other packages. It is not for users, and may change."""

from keras_plastic.testing._check_device import check_device

__all__ = ["check_device"]

"""Less common operations and layers, composed of the common ones, and imported at first use."""

"""Training of a network that ends an arrhythmia and then stops."""

"""`verify`: searches for a rhythm on which a controller breaks a timing rule."""

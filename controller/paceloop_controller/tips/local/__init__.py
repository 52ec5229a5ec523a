"""The local reservoir: small networks whose weights all pixels share."""

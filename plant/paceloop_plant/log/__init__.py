"""The run log: a directory of Arrow streams that every offline tool starts from."""

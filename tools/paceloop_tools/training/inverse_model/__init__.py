"""Training from recorded logs: recording, inverse models, and the rounds with a teacher."""

"""Shared by the plant and the controller: messages, codec, session, transport and runtime."""

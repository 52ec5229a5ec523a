"""One module per section of the help, each with a Typer `app`.

A command's parameters have the names of its API function's keywords, and `call_api` passes them on.
"""

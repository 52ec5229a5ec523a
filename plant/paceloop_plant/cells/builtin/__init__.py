"""The built-in cell models, one to a module. `cells/registry.py` names their variants."""

"""The pacemaker timing rules, checked over senses and paces. See `docs/verify.md`."""

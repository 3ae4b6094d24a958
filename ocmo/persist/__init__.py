"""The saved format. Each class upgrades its own state: see `base.Stateful`."""

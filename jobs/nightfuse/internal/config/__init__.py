"""Every setting, checked the same way for the config file, the command line and Python calls."""

"""Reading an mmengine config, and every edit that a command makes to one."""

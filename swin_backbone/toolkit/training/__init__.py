"""Our subclasses of mmengine's Runner, loops and hooks, and how ranks meet."""

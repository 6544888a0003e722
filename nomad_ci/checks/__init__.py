"""What would keep a job from being accepted, or its tasks from starting. `checker.py` is the way in."""

"""Plain data that the binding hands up. Nothing here imports the binding."""

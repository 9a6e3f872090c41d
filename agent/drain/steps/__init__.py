"""Go through the plan's steps, and keep their record."""

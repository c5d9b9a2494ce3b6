"""Why an import fails in a user's own shell, and what that user can do about it."""

"""GitHub: the event, the runner's files, the comment and the OIDC token."""

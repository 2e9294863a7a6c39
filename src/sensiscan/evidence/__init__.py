"""Read-only access to evidence: host files, and the members of archives and disk images."""

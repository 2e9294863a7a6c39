"""Model manifests, loading, and the detectors that turn features into scores."""

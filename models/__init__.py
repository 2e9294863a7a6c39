"""The bundled models, one folder each; installed as `sensiscan.bundled`."""

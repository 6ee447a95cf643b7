"""Base classes, options, diagnostics and samplers that all models use."""

"""Independent proposals, weighed by the evidence: importance and rejection sampling."""

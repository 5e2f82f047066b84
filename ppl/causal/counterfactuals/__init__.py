"""What would have happened: twin models, and bounds where a model states no mechanism."""

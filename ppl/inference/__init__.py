"""From a model and a question to a posterior."""

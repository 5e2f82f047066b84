"""Predicting from a posterior: for new rows, later steps, interventions and further evidence."""

"""The one-pass learner."""

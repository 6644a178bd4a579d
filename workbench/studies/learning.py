"""TRANSITION: import from `assess.learning`."""

from workbench.assess.learning import learner_settings, learning_claims, learning_record

__all__ = ["learner_settings", "learning_claims", "learning_record"]

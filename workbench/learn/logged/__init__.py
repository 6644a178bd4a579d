"""A log as a source of data for the learners, with equations that resist its noise, and error bars."""

from workbench.learn.logged.call import LogLearning, check_reads_logs, learn_from_data, learn_from_log
from workbench.learn.logged.error_bars import Weight

__all__ = ["LogLearning", "Weight", "check_reads_logs", "learn_from_data", "learn_from_log"]

//! Ordinary users who report to a system daemon.

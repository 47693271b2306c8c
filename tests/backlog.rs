//! The outbox under long backlogs and sinks that throttle.

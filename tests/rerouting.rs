//! Open incidents while levels, sinks and names change.

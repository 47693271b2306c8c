//! A daemon that cannot do its job says so, or stops its heartbeat.

//! Every secret of the configuration is hidden everywhere.

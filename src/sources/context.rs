//! What a reader is told about the run that it is part of.

use std::{path::Path, sync::Arc};

use crate::{expr::Scope, model::Zone, transport::reach::PrivateHosts};

#[derive(Clone)]
pub struct ReadContext {
    /// The variables that templates and expressions can use.
    pub scope: Scope,
    /// The folder from which relative paths start.
    pub dir: Arc<Path>,
    /// The zone of times that name none.
    pub zone: Zone,
    pub private_hosts: Arc<PrivateHosts>,
}

//! The daemon's time zone, as responses name it.

use crate::model::Zone;
use serde::{Deserialize, Serialize};

/// The IANA name of the zone in which a client should show times.
#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ZoneName(String);

impl ZoneName {
    /// Returns the zone, or UTC if the name is newer than this program's zone database.
    pub fn or_utc(&self) -> Zone {
        self.0.parse().unwrap_or(Zone::UTC)
    }
}

impl From<Zone> for ZoneName {
    fn from(zone: Zone) -> ZoneName {
        ZoneName(zone.name().to_owned())
    }
}

//! Keeps the configuration's secrets out of a run's params and claim, and puts them back for the run's checks.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::run::{Params, Run};
use crate::model::{SealedJson, Secrets};

/// What the worker gave. It is stored, so fields are only added.
#[derive(Serialize, Deserialize)]
struct Given {
    begun_with: Params,
    params: Params,
    claim: Value,
}

impl Run {
    /// Masks the secrets in the params and the claim, and keeps references to them.
    pub(super) fn seal(&mut self, secrets: &Secrets) {
        let given =
            Given { begun_with: self.begun_with.clone(), params: self.params.clone(), claim: self.claim.clone() };
        let Ok(json) = serde_json::to_string(&given) else { return };
        let sealed = SealedJson::new(json, secrets);
        if matches!(sealed, SealedJson::Masked(_)) {
            self.set_given(sealed.masked());
            self.sealed = Some(sealed);
        }
    }

    /// Puts the secrets back. The run must be sealed again before it is stored or shown.
    pub(super) fn unseal(&mut self, secrets: &Secrets) {
        if let Some(sealed) = self.sealed.take() {
            self.set_given(&sealed.open(secrets));
        }
    }

    /// Returns the run with its secrets, for a check or a comparison.
    pub(super) fn with_secrets(&self, secrets: &Secrets) -> Cow<'_, Run> {
        let mut run = Cow::Borrowed(self);
        if self.sealed.is_some() {
            run.to_mut().unseal(secrets);
        }
        run
    }

    fn set_given(&mut self, json: &str) {
        if let Ok(Given { begun_with, params, claim }) = serde_json::from_str(json) {
            self.begun_with = begun_with;
            self.params = params;
            self.claim = claim;
        }
    }
}

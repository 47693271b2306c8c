//! Loads the certificates that a `ca_file` setting names, and explains why a server's own is refused.

use std::{
    hash::{Hash, Hasher},
    path::PathBuf,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, de};
use tokio_rustls::rustls::{
    self, ClientConfig,
    client::danger::ServerCertVerifier,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, pem::PemObject},
};

use super::error::HttpError;
use crate::model::setting::{ConfigPath, text_schema};

/// Certificates to trust besides the system's. The file is read with the configuration, so a reload picks up new ones.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CaFile {
    pub path: PathBuf,
    pub pem: Arc<[u8]>,
}

/// The contents are left out, because every request looks its client up by this, and a bundle is large.
impl Hash for CaFile {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.path.hash(state);
    }
}

text_schema!(CaFile, "a PEM file of certificates to trust besides the system's");

impl<'de> Deserialize<'de> for CaFile {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let ConfigPath(path) = ConfigPath::deserialize(from)?;
        CaFile::read(path).map_err(de::Error::custom)
    }
}

impl CaFile {
    pub fn read(path: PathBuf) -> Result<CaFile, String> {
        /// The files that are in use, so that a thousand jobs which name one bundle parse and keep it once.
        static IN_USE: Mutex<Vec<Weak<[u8]>>> = Mutex::new(Vec::new());

        let shown = path.display();
        let pem = std::fs::read(&path).map_err(|error| format!("cannot read {shown}: {error}"))?;
        let mut in_use = IN_USE.lock();
        if let Some(pem) = in_use.iter().filter_map(Weak::upgrade).find(|known| **known == *pem) {
            return Ok(CaFile { path, pem });
        }
        if !reqwest::Certificate::from_pem_bundle(&pem).is_ok_and(|certificates| !certificates.is_empty()) {
            return Err(format!("{shown} holds no PEM certificate"));
        }

        let pem: Arc<[u8]> = pem.into();
        in_use.retain(|known| known.strong_count() > 0);
        in_use.push(Arc::downgrade(&pem));
        Ok(CaFile { path, pem })
    }
}

/// Returns a verifier that trusts the system's certificates, if it has any, and those of `ca_file`.
pub fn verifier(ca_file: Option<&CaFile>) -> Result<Arc<dyn ServerCertVerifier>, rustls::Error> {
    let own_roots = ca_file.into_iter().flat_map(|file| CertificateDer::pem_slice_iter(&file.pem).flatten());
    let provider = Arc::new(aws_lc_rs::default_provider());
    Ok(Arc::new(rustls_platform_verifier::Verifier::new_with_extra_roots(own_roots, provider)?))
}

/// Returns the settings of a TLS client that leaves the server's certificate to `verifier`.
pub fn client_config(verifier: Arc<dyn ServerCertVerifier>) -> Result<ClientConfig, rustls::Error> {
    let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
    let builder = builder.with_safe_default_protocol_versions()?;
    Ok(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
}

/// Replaces the TLS library's name for a common mistake with what to do about it. Other messages stay as they are.
///
/// This goes by the text, because the library wraps that error in a type that says nothing else about it.
pub fn explain_certificate_error(message: String) -> String {
    if message.contains("CaUsedAsEndEntity") { HttpError::AuthorityAsServer.into() } else { message }
}

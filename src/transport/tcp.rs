//! Connects to a port, and reads a server's certificate whether or not it is valid.

use std::{collections::HashMap, io, net::SocketAddr, sync::Arc, sync::LazyLock, time::Duration};

use futures_util::{FutureExt, future::select_ok};
use parking_lot::Mutex;
use tokio::{io::AsyncWriteExt, net::TcpStream};
use tokio_rustls::{
    TlsConnector,
    rustls::{
        self, DigitallySignedStruct, SignatureScheme,
        client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        pki_types::{CertificateDer, ServerName, UnixTime},
    },
};
use url::{Host, Url};
use x509_parser::{extensions::GeneralName, parse_x509_certificate};

use super::{CaFile, address, explain_certificate_error, http::within_reach, isolation, lookup, reach::Reach, trust};
use crate::model::Time;

/// Each of a name's addresses gets this head start over the next, so that one that drops packets costs little time.
const NEXT_ADDRESS_AFTER: Duration = Duration::from_millis(250);

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("cannot look up {name}: {cause}")]
    Lookup { name: String, cause: Arc<io::Error> },
    /// The payload is the address guard's message.
    #[error("{0}")]
    OutOfReach(String),
    #[error("cannot connect: {0}")]
    Connect(io::Error),
    #[error("the TLS handshake failed: {0}")]
    Handshake(String),
    #[error("this port does not speak TLS")]
    NoTls,
    #[error("the server's certificate cannot be read")]
    UnreadableCertificate,
}

impl ConnectError {
    pub fn is_shortage(&self) -> bool {
        matches!(self, ConnectError::Connect(cause) if isolation::is_shortage(cause))
    }

    fn handshake(cause: impl ToString) -> ConnectError {
        ConnectError::Handshake(cause.to_string())
    }
}

/// The certificate that a server has for itself.
pub struct Certificate {
    pub expires_at: Time,
    /// Why a client would refuse it, if one would.
    pub problem: Option<String>,
    /// The host names that it is for.
    pub names: Vec<String>,
    pub issuer: String,
}

/// Connects to the host and port of a URL. Returns the stream, and the address that answered.
pub async fn connect(server: &Url, reach: &Reach) -> Result<(TcpStream, SocketAddr), ConnectError> {
    let name = server.host_str().unwrap_or_default();
    let found = match address::literal_address(server) {
        Some(address) => vec![SocketAddr::new(address, 0)],
        None => lookup::addresses_of(name).await.map_err(|cause| ConnectError::Lookup { name: name.into(), cause })?,
    };
    let allowed =
        within_reach(reach, name, found.into_iter()).map_err(|refusal| ConnectError::OutOfReach(refusal.into()))?;
    if allowed.is_empty() {
        return Err(ConnectError::Connect(io::ErrorKind::AddrNotAvailable.into()));
    }

    let port = server.port_or_known_default().unwrap_or_default();
    let attempts = allowed.into_iter().zip(0..).map(|(found, position)| {
        let address = SocketAddr::new(found.ip(), port);
        let attempt = async move {
            if position > 0 {
                tokio::time::sleep(NEXT_ADDRESS_AFTER * position).await;
            }
            Ok((TcpStream::connect(address).await?, address))
        };
        attempt.boxed()
    });
    let (connected, _slower) = select_ok(attempts).await.map_err(ConnectError::Connect)?;
    Ok(connected)
}

/// Shakes hands with a server, and returns its certificate. Nothing else is sent.
pub async fn certificate_of(
    stream: TcpStream,
    server: &Url,
    ca_file: Option<&CaFile>,
) -> Result<Certificate, ConnectError> {
    let name = match server.host() {
        Some(Host::Ipv6(address)) => ServerName::from(address),
        _ => ServerName::try_from(server.host_str().unwrap_or_default().to_owned()).map_err(ConnectError::handshake)?,
    };

    // A configuration for each connection has no session to resume, which would skip the certificate.
    let verifier = Arc::new(LenientVerifier { strict: strict_verifier(ca_file)?, seen: Mutex::default() });
    let config = trust::client_config(verifier.clone()).map_err(ConnectError::handshake)?;
    let handshake = TlsConnector::from(Arc::new(config)).connect(name, stream).await;
    let Seen { problem, proven } = std::mem::take(&mut *verifier.seen.lock());

    match handshake {
        // Some servers log an error for a client that leaves without a goodbye. The answer does not depend on it.
        Ok(mut stream) => drop(stream.shutdown().await),
        // A server that wants the client's certificate ends the handshake only after it has shown its own.
        Err(_) if proven.is_some() => {}
        Err(error) if is_not_tls(&error) => return Err(ConnectError::NoTls),
        Err(error) => return Err(ConnectError::handshake(error)),
    }
    proven.and_then(|own| describe(&own, problem)).ok_or(ConnectError::UnreadableCertificate)
}

fn is_not_tls(error: &io::Error) -> bool {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    matches!(cause, Some(rustls::Error::InvalidMessage(rustls::InvalidMessage::InvalidContentType)))
}

fn describe(der: &CertificateDer<'_>, problem: Option<String>) -> Option<Certificate> {
    let (_, certificate) = parse_x509_certificate(der).ok()?;
    let mut names = Vec::new();
    if let Ok(Some(alternatives)) = certificate.subject_alternative_name() {
        for name in &alternatives.value.general_names {
            if let GeneralName::DNSName(name) = name {
                names.push((*name).to_owned());
            }
        }
    }
    let expires_at = Time::from_timestamp(certificate.validity().not_after.timestamp(), 0)?;
    Some(Certificate { expires_at, problem, names, issuer: certificate.issuer().to_string() })
}

/// Returns the verifier that a real client would use. It is shared, because loading the system's roots is slow.
fn strict_verifier(ca_file: Option<&CaFile>) -> Result<Arc<dyn ServerCertVerifier>, ConnectError> {
    type Verifiers = HashMap<Option<CaFile>, Arc<dyn ServerCertVerifier>>;
    static VERIFIERS: LazyLock<Mutex<Verifiers>> = LazyLock::new(Mutex::default);

    let mut verifiers = VERIFIERS.lock();
    let key = ca_file.cloned();
    if let Some(verifier) = verifiers.get(&key) {
        return Ok(verifier.clone());
    }
    let verifier = trust::verifier(ca_file).map_err(ConnectError::handshake)?;
    verifiers.insert(key, verifier.clone());
    Ok(verifier)
}

/// Notes what is wrong with a certificate, and lets the handshake go on. The server must still prove that it has the key.
#[derive(Debug)]
struct LenientVerifier {
    strict: Arc<dyn ServerCertVerifier>,
    seen: Mutex<Seen>,
}

#[derive(Debug, Default)]
struct Seen {
    problem: Option<String>,
    /// The server's own certificate, once the server has signed with its key.
    proven: Option<CertificateDer<'static>>,
}

impl LenientVerifier {
    fn note_proof(&self, certificate: &CertificateDer<'_>) {
        self.seen.lock().proven = Some(certificate.clone().into_owned());
    }
}

impl ServerCertVerifier for LenientVerifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let refusal = self.strict.verify_server_cert(own, intermediates, name, ocsp_response, now).err();
        self.seen.lock().problem = refusal.map(|error| explain_certificate_error(error.to_string()));
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.strict.verify_tls12_signature(message, certificate, signature).inspect(|_| self.note_proof(certificate))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.strict.verify_tls13_signature(message, certificate, signature).inspect(|_| self.note_proof(certificate))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.strict.supported_verify_schemes()
    }
}

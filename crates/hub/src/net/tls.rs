//! TLS where there is no `reqwest`: for a listener, a WebSocket and a database.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::serve::Listener;
use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::client::cryptography;

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum TlsError {
    #[error("cannot use {} for TLS: {cause}", path.display())]
    #[diagnostic(help("certificates and keys are read from PEM files"))]
    File { path: PathBuf, cause: String },
    #[error("cannot set up TLS: {0}")]
    System(#[from] rustls::Error),
}

fn unusable(path: &Path, cause: impl ToString) -> TlsError {
    TlsError::File { path: path.into(), cause: cause.to_string() }
}

fn read(path: &Path) -> Result<Vec<u8>, TlsError> {
    let text = std::fs::read_to_string(path).map_err(|cause| unusable(path, cause))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(path)?).collect();
    let found = found.map_err(|cause| unusable(path, cause))?;
    if found.is_empty() { Err(unusable(path, "it holds no certificate")) } else { Ok(found) }
}

/// Trusts the certificates in the file `authority` and no others, or else the system's.
pub fn trusting(authority: Option<&Path>) -> Result<ClientConfig, TlsError> {
    client(ClientOptions { authority, identity: None, takes_any_name: false })
}

pub(crate) struct ClientOptions<'a> {
    pub(crate) authority: Option<&'a Path>,
    /// The files of a certificate of our own, and of its key.
    pub(crate) identity: Option<(&'a Path, &'a Path)>,
    /// Any certificate from `authority` will do. With the system's authorities the name is always checked.
    pub(crate) takes_any_name: bool,
}

pub(crate) fn client(options: ClientOptions) -> Result<ClientConfig, TlsError> {
    let builder =
        ClientConfig::builder_with_provider(cryptography()).with_safe_default_protocol_versions()?;
    let builder = match options.authority {
        None => builder.with_platform_verifier()?,
        Some(path) => {
            let mut roots = RootCertStore::empty();
            certificates(path)?
                .into_iter()
                .try_for_each(|certificate| roots.add(certificate))
                .map_err(|cause| unusable(path, cause))?;
            match options.takes_any_name {
                true => builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyName(
                    roots,
                    cryptography().signature_verification_algorithms,
                ))),
                false => builder.with_root_certificates(roots),
            }
        }
    };
    let Some((chain, key)) = options.identity else { return Ok(builder.with_no_client_auth()) };
    builder
        .with_client_auth_cert(certificates(chain)?, private_key(key)?)
        .map_err(|cause| unusable(key, cause))
}

/// Checks a server's certificate up to one of these roots, but not whom it names.
#[derive(Debug)]
struct AnyName(RootCertStore, WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        rustls::client::verify_server_cert_signed_by_trust_anchor(
            &own.try_into()?,
            &self.0,
            intermediates,
            now,
            self.1.all,
        )?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls12_signature(message, own, signed, &self.1)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls13_signature(message, own, signed, &self.1)
    }

    fn supported_verify_schemes(&self) -> Vec<rustls::SignatureScheme> {
        self.1.supported_schemes()
    }
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, TlsError> {
    // The parser's message could quote the key.
    PrivateKeyDer::from_pem_slice(&read(path)?).map_err(|_| unusable(path, "it holds no private key"))
}

pub fn acceptor(chain: &Path, key: &Path) -> Result<TlsAcceptor, TlsError> {
    let secret = private_key(key)?;
    let builder =
        ServerConfig::builder_with_provider(cryptography()).with_safe_default_protocol_versions()?;
    let config = builder.with_no_client_auth().with_single_cert(certificates(chain)?, secret);
    Ok(Arc::new(config.map_err(|cause| unusable(key, cause))?).into())
}

type Handshake = BoxFuture<'static, Option<(TlsStream<TcpStream>, SocketAddr)>>;

/// Handshakes run side by side, so a silent client holds up nobody.
pub(crate) struct TlsListener {
    plain: TcpListener,
    acceptor: TlsAcceptor,
    handshakes: FuturesUnordered<Handshake>,
}

impl TlsListener {
    pub(crate) fn new(plain: TcpListener, acceptor: TlsAcceptor) -> Self {
        Self { plain, acceptor, handshakes: FuturesUnordered::new() }
    }
}

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, address) = Listener::accept(&mut self.plain) => {
                    let _ = stream.set_nodelay(true);
                    let handshake = tokio::time::timeout(HANDSHAKE_TIME, self.acceptor.accept(stream));
                    self.handshakes.push(Box::pin(async move { Some((handshake.await.ok()?.ok()?, address)) }));
                }
                Some(finished) = self.handshakes.next() => {
                    if let Some(accepted) = finished {
                        return accepted;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.plain.local_addr()
    }
}

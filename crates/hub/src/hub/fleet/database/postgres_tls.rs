//! Joins `tokio-postgres` to the program's TLS settings.

use std::convert::Infallible;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::future::BoxFuture;
use ring::digest;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::Socket;
use tokio_postgres::tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream};
use tokio_rustls::TlsConnector;

#[derive(Clone)]
pub(super) struct Tls {
    /// There are none under `sslmode=disable`, which never starts a handshake.
    trust: Option<Arc<ClientConfig>>,
    host: String,
}

impl Tls {
    pub(super) fn new(trust: Option<ClientConfig>) -> Self {
        Self { trust: trust.map(Arc::new), host: String::new() }
    }
}

impl MakeTlsConnect<Socket> for Tls {
    type Stream = Stream;
    type TlsConnect = Self;
    type Error = Infallible;

    fn make_tls_connect(&mut self, host: &str) -> Result<Self, Infallible> {
        Ok(Self { trust: self.trust.clone(), host: host.to_owned() })
    }
}

impl TlsConnect<Socket> for Tls {
    type Stream = Stream;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Stream>>;

    fn connect(self, socket: Socket) -> Self::Future {
        Box::pin(async move {
            let connector = TlsConnector::from(self.trust.ok_or(io::ErrorKind::Unsupported)?);
            let host = ServerName::try_from(self.host).map_err(io::Error::other)?;
            connector.connect(host, socket).await.map(Stream)
        })
    }
}

pub(super) struct Stream(tokio_rustls::client::TlsStream<Socket>);

impl TlsStream for Stream {
    fn channel_binding(&self) -> ChannelBinding {
        let certificate = self.0.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let hash = certificate
            .and_then(|certificate| Some(digest::digest(binding_digest(certificate)?, certificate)));
        hash.map_or_else(ChannelBinding::none, |hash| {
            ChannelBinding::tls_server_end_point(hash.as_ref().to_vec())
        })
    }
}

/// By RFC 5929 it is the digest of the certificate's signature, and at least SHA-256.
fn binding_digest(certificate: &[u8]) -> Option<&'static digest::Algorithm> {
    const RSA: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 0x01, 0x01];
    const ECDSA: &[u8] = &[0x2a, 0x86, 0x48, 0xce, 0x3d, 0x04, 0x03];
    // The signature's algorithm follows the signed part, and starts with its identifier.
    let (_, after_signed) = first_value(first_value(certificate)?.0)?;
    let (identifier, _) = first_value(first_value(after_signed)?.0)?;
    match identifier.split_last()? {
        (4 | 5 | 11, RSA) | (2, ECDSA) => Some(&digest::SHA256),
        (12, RSA) | (3, ECDSA) => Some(&digest::SHA384),
        (13, RSA) | (4, ECDSA) => Some(&digest::SHA512),
        _ => None,
    }
}

/// The content of the first DER value, and what follows it.
fn first_value(der: &[u8]) -> Option<(&[u8], &[u8])> {
    let [_tag, first, rest @ ..] = der else { return None };
    let (digits, rest) = rest.split_at_checked(usize::from(first.saturating_sub(0x80)))?;
    let long = digits
        .iter()
        .try_fold(0_usize, |length, digit| length.checked_mul(256)?.checked_add(usize::from(*digit)))?;
    rest.split_at_checked(if digits.is_empty() { usize::from(*first) } else { long })
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}

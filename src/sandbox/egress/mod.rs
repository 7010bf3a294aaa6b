//! A confined child's only ways to the network: an HTTP and CONNECT proxy, and the loopback ports that are listed.

mod ports;
mod request;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;

pub(super) use ports::{open_ports, prepare};

use self::request::{LONGEST_HEAD, Reply, Request};
use countersign_policy::policy::{Network, address_in};
use countersign_protocol::vocabulary::{Connection, ConnectionVerdict};

/// Further connections wait to be accepted. Each takes two file descriptors.
const MOST_CONNECTIONS: usize = 256;
const HEAD_TIME: Duration = Duration::from_secs(30);
const CONNECTING_TIME: Duration = Duration::from_secs(10);

/// Numbers the connections of all of a run's children.
pub(super) fn next_number() -> u64 {
    static NUMBERS: AtomicU64 = AtomicU64::new(1);
    NUMBERS.fetch_add(1, Ordering::Relaxed)
}

/// Tells the gate of a connection. One that has just opened comes with where to send the answer.
pub(crate) trait Report:
    Fn(Connection, Option<oneshot::Sender<ConnectionVerdict>>) + Clone + Send + Sync + 'static
{
}
impl<T: Fn(Connection, Option<oneshot::Sender<ConnectionVerdict>>) + Clone + Send + Sync + 'static> Report
    for T
{
}

/// The first of `listeners` is the proxy's. Each other stands for the one of `forwarded` that has its port.
pub(super) fn serve(
    listeners: Vec<TcpListener>,
    forwarded: &[(String, u16)],
    report: impl Report,
) -> io::Result<()> {
    let room = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    for (index, listener) in listeners.into_iter().enumerate() {
        let port = listener.local_addr()?.port();
        let destination = forwarded.iter().find(|(_, own)| index > 0 && *own == port).cloned();
        tokio::spawn(accept(listener, destination, room.clone(), report.clone()));
    }
    Ok(())
}

async fn accept(
    listener: TcpListener,
    destination: Option<(String, u16)>,
    room: Arc<Semaphore>,
    report: impl Report,
) {
    loop {
        let Ok((client, _)) = listener.accept().await else {
            // File descriptors may come free again.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let (place, destination, report) =
            (room.clone().acquire_owned().await, destination.clone(), report.clone());
        tokio::spawn(async move {
            let outcome = match destination {
                Some((host, port)) => forward(client, host, port, report).await,
                None => carry(next_number(), client, report).await,
            };
            drop((outcome, place));
        });
    }
}

/// The client may speak any protocol, so a refusal only closes the connection.
async fn forward(mut client: TcpStream, host: String, port: u16, report: impl Report) -> io::Result<()> {
    let request = Request { host, port, is_tunnel: true, onward: Vec::new() };
    let Ok(mut server) = open(next_number(), &client, &request, report).await else { return Ok(()) };
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}

async fn carry(number: u64, mut client: TcpStream, report: impl Report) -> io::Result<()> {
    let opened = match timeout(HEAD_TIME, read_request(&mut client)).await?? {
        Ok(request) => open(number, &client, &request, report).await.map(|server| (request, server)),
        Err(reply) => Err(reply),
    };
    match opened {
        Ok((request, mut server)) => {
            client.set_nodelay(true)?;
            server.set_nodelay(true)?;
            if request.is_tunnel {
                client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
            }
            server.write_all(&request.onward).await?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
        }
        Err(reply) => {
            client.write_all(reply.to_string().as_bytes()).await?;
            client.shutdown().await?;
            // Closing with a body unread would reset the connection, and the reply could be lost.
            timeout(CONNECTING_TIME, tokio::io::copy(&mut client, &mut tokio::io::sink())).await?.map(drop)
        }
    }
}

async fn read_request(client: &mut TcpStream) -> io::Result<Result<Request, Reply>> {
    let mut received = Vec::with_capacity(4096);
    loop {
        if client.read_buf(&mut received).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        match Request::parse(&received).transpose() {
            Some(outcome) => return Ok(outcome),
            None if received.len() > LONGEST_HEAD => {
                return Ok(Err(Reply::bad("the request's head is longer than 64 KiB")));
            }
            None => {}
        }
    }
}

async fn open(
    number: u64,
    client: &TcpStream,
    request: &Request,
    report: impl Report,
) -> Result<TcpStream, Reply> {
    let (host, port) = (request.host.as_str(), request.port);
    let (answer, answered) = oneshot::channel();
    report(Connection::Opened { connection: number, host: host.to_owned(), port }, Some(answer));
    let verdict = tokio::select! {
        biased;
        verdict = answered => verdict.map_err(|_| Reply::unreachable("Countersign is stopping"))?,
        () = hung_up(client) => {
            report(Connection::Abandoned { connection: number }, None);
            return Err(Reply::bad("the connection was closed before it was approved"));
        }
    };
    let (id, policy) = verdict.map_err(|refusal| Reply::blocked(request, refusal.id, &refusal.text()))?;
    let addresses = resolve(host, port)
        .await
        .map_err(|cause| Reply::unreachable(&format!("cannot look up {host}: {cause}")))?;
    let closed = Network::default();
    let network = policy.settings().network.as_ref().unwrap_or(&closed);
    let mut failure = None;
    // The address that was judged is the one that is used, so a second look-up cannot give another.
    for address in addresses.iter().filter(|address| network.objection(host, Some(port), **address).is_none())
    {
        match timeout(CONNECTING_TIME, TcpStream::connect(SocketAddr::new(*address, port)))
            .await
            .unwrap_or_else(|late| Err(late.into()))
        {
            Ok(server) => return Ok(server),
            Err(cause) => failure = Some(cause),
        }
    }
    let objection =
        addresses.first().and_then(|address| Some((address, network.objection(host, Some(port), *address)?)));
    Err(match (failure, objection) {
        (None, Some((address, objection))) => {
            let why = format!(
                "{host} resolves to {address}, which is blocked by network policy: {}.",
                objection.cause()
            );
            report(Connection::Blocked { id, host: host.to_owned(), port, reason: why.clone() }, None);
            Reply::blocked(request, id, &why)
        }
        (cause, _) => Reply::unreachable(&format!(
            "cannot connect to {host}:{port}: {}",
            cause.unwrap_or(io::ErrorKind::NotFound.into())
        )),
    })
}

/// Never ends if the client has sent more, which must stay unread until it can be passed on.
async fn hung_up(client: &TcpStream) {
    if client.peek(&mut [0]).await.is_ok_and(|count| count > 0) {
        std::future::pending::<()>().await;
    }
}

async fn resolve(host: &str, port: u16) -> io::Result<Vec<IpAddr>> {
    match address_in(host) {
        Some(address) => Ok(vec![address]),
        None => Ok(tokio::net::lookup_host((host, port)).await?.map(|address| address.ip()).collect()),
    }
}

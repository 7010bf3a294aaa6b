//! Serves HTTP with a deadline on whatever a client could leave unfinished: a request, a response, a connection.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use rustix::process::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep_until};
use tower::Service;

/// How long a client has to send a request, and to take more of a response.
const PATIENCE: Duration = Duration::from_secs(10);
/// A request gets a second more for each so many bytes.
const SLOWEST_UPLOAD: u64 = 16 * 1024;
const IDLE_TIME: Duration = Duration::from_secs(300);

/// What one connection is doing.
struct Activity {
    /// The requests that have been read, and whose responses are not complete.
    answering: usize,
    /// When a request that is not complete began, and its bytes so far.
    reading: Option<(Instant, u64)>,
    /// Since when the client has taken nothing of what waits for it.
    blocked_since: Option<Instant>,
    idle_since: Instant,
}

impl Activity {
    fn deadline(&self) -> Option<Instant> {
        let to_read = match self.reading {
            Some((since, bytes)) => since + PATIENCE + Duration::from_secs(bytes / SLOWEST_UPLOAD),
            None => self.idle_since + IDLE_TIME,
        };
        let to_write = self.blocked_since.map(|since| since + PATIENCE);
        to_write.into_iter().chain((self.answering == 0).then_some(to_read)).min()
    }
}

#[derive(Clone)]
struct Watched(Arc<Mutex<Activity>>);

impl Watched {
    fn new() -> Self {
        let now = Instant::now();
        let activity =
            Activity { answering: 0, reading: Some((now, 0)), blocked_since: None, idle_since: now };
        Self(Arc::new(Mutex::new(activity)))
    }

    fn activity(&self) -> MutexGuard<'_, Activity> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// No new deadline is nearer than `PATIENCE`, so a look that often misses none.
    async fn overdue(&self) {
        loop {
            let (now, deadline) = (Instant::now(), self.activity().deadline());
            if deadline.is_some_and(|deadline| deadline <= now) {
                return;
            }
            sleep_until(deadline.into_iter().fold(now + PATIENCE, Instant::min)).await;
        }
    }

    /// `body`, which tells the connection when it is dropped.
    fn at_end_of<B: Body>(
        &self,
        body: B,
        note: fn(&mut Activity),
    ) -> impl Body<Data = B::Data, Error = B::Error> + use<B> {
        let end = BodyEnd(self.clone(), note);
        body.map_err(move |error| {
            let _kept = &end;
            error
        })
    }
}

struct BodyEnd(Watched, fn(&mut Activity));

impl Drop for BodyEnd {
    fn drop(&mut self) {
        self.1(&mut self.0.activity());
    }
}

/// Runs until `stop` is ready, and then until the responses that have begun are complete.
pub async fn serve(mut listener: impl Listener, router: Router, stop: impl Future<Output = ()>) {
    // Connections with no request in hand must leave descriptors for those that have one.
    let most_waiting = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |files| files as usize / 4);
    let (stopping, mut stop) = (watch::Sender::new(()), pin!(stop));
    let (mut tasks, mut open) = (JoinSet::new(), HashMap::new());
    loop {
        tokio::select! {
            (stream, _) = listener.accept() => {
                let watched = Watched::new();
                let stream = WatchedStream { stream, watched: watched.clone() };
                let task = tasks.spawn(serve_connection(stream, router.clone(), stopping.subscribe()));
                open.insert(task.id(), (watched, task));
                if open.len() > most_waiting {
                    // The new one gets to read its request before it is counted.
                    tokio::task::yield_now().await;
                    close_longest_waiting(open.values(), most_waiting);
                }
            }
            Some(ended) = tasks.join_next_with_id() => drop(open.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id))),
            () = &mut stop => break,
        }
    }
    drop((listener, stopping));
    while tasks.join_next().await.is_some() {}
}

fn close_longest_waiting<'a>(open: impl Iterator<Item = &'a (Watched, AbortHandle)>, most: usize) {
    let since = |(watched, task): &'a (Watched, AbortHandle)| {
        let activity = watched.activity();
        (activity.answering == 0 && !task.is_finished()).then_some((activity.idle_since, task))
    };
    let waiting: Vec<_> = open.filter_map(since).collect();
    if let Some((_, task)) = waiting.iter().min_by_key(|(since, _)| *since).filter(|_| waiting.len() > most) {
        task.abort();
    }
}

async fn serve_connection<S>(stream: WatchedStream<S>, router: Router, mut stopping: watch::Receiver<()>)
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let (watched, of_requests) = (stream.watched.clone(), stream.watched.clone());
    let service = service_fn(move |request: hyper::Request<Incoming>| {
        let (watched, mut router) = (of_requests.clone(), router.clone());
        async move {
            let read = |activity: &mut Activity| {
                (activity.answering, activity.reading) = (activity.answering.wrapping_add(1), None)
            };
            let response = router.call(request.map(|body| watched.at_end_of(body, read))).await?;
            Ok::<_, Infallible>(response.map(|body| {
                watched.at_end_of(body, |activity| {
                    (activity.answering, activity.idle_since) =
                        (activity.answering.wrapping_sub(1), Instant::now());
                })
            }))
        }
    });
    let builder = Builder::new(TokioExecutor::new());
    let mut connection = pin!(builder.serve_connection_with_upgrades(TokioIo::new(stream), service));
    tokio::select! {
        _ = connection.as_mut() => return,
        () = watched.overdue() => return,
        _ = stopping.changed() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}

struct WatchedStream<S> {
    stream: S,
    watched: Watched,
}

impl<S> WatchedStream<S> {
    fn note_write<T>(&self, written: Poll<T>) -> Poll<T> {
        let blocked_since = &mut self.watched.activity().blocked_since;
        *blocked_since = written.is_pending().then(|| blocked_since.unwrap_or_else(Instant::now));
        written
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for WatchedStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let read = Pin::new(&mut self.stream).poll_read(context, buffer);
        let mut activity = self.watched.activity();
        if buffer.filled().len() > before && activity.answering == 0 {
            activity.reading.get_or_insert_with(|| (Instant::now(), 0)).1 +=
                (buffer.filled().len() - before) as u64;
        }
        read
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for WatchedStream<S> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.note_write(written)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.stream).poll_flush(context);
        if flushed.is_pending() { self.note_write(flushed) } else { flushed }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use axum::routing::{get, post};
    use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

    use super::*;

    /// How many seconds of a virtual clock the connection lasts, if the client sends `request` and never reads.
    async fn lifetime(request: &str) -> (u64, DuplexStream) {
        let late = async || tokio::time::sleep(Duration::from_secs(1000)).await;
        let router = Router::new()
            .route("/echo", post(async |body: String| body))
            .route("/large", get(async || "x".repeat(1 << 20)))
            .route("/late", get(late));
        let ((mut client, stream), stopping) = (tokio::io::duplex(4096), watch::Sender::new(()));
        client.write_all(request.as_bytes()).await.unwrap();
        let began = Instant::now();
        serve_connection(WatchedStream { stream, watched: Watched::new() }, router, stopping.subscribe())
            .await;
        (began.elapsed().as_secs(), client)
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_or_a_response_that_stalls_ends_its_connection() {
        let half_a_body = "POST /echo HTTP/1.1\r\ncontent-length: 9\r\n\r\nhalf";
        for request in ["", "POST /echo HTTP/1.1\r\nhost", half_a_body, "GET /large HTTP/1.1\r\n\r\n"] {
            assert_eq!(lifetime(request).await.0, PATIENCE.as_secs(), "{request}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_response_may_take_any_time_and_the_connection_is_then_kept_a_while() {
        let (seconds, mut client) = lifetime("GET /late HTTP/1.1\r\n\r\n").await;
        let mut response = String::new();
        client.read_to_string(&mut response).await.unwrap();
        assert!(response.starts_with("HTTP/1.1 200"), "{response}");
        assert_eq!(seconds, 1000 + IDLE_TIME.as_secs());
    }
}

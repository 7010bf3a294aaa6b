//! Sends calls to an OpenTelemetry collector over HTTP. The journals are the queue, so no proxy waits for it.

mod conventions;
mod messages;
mod progress;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use prost::Message;
use reqwest::StatusCode;
use reqwest::header::{CONTENT_TYPE, HeaderMap, RETRY_AFTER};
use url::Url;

use self::messages::{Request, Response};
use self::progress::{ALL, Progress};
use crate::transport::warn;
use countersign_hub::net;
use countersign_policy::text::shortened;
use countersign_protocol::vocabulary::Remote;
use countersign_store::config::Home;
use countersign_store::journal::CallRow;

const SIGNALS: [&str; 2] = ["traces", "logs"];
const HEADERS: &str = "OTEL_EXPORTER_OTLP_HEADERS";
/// Collectors take 4 MiB at least.
const BATCH_SIZE: usize = 1 << 20;
const REPLY_TIME: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
const TRIES_WITHOUT_FOLLOW: u32 = 4;

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub(crate) enum ExportError {
    #[error("--otlp or {HEADERS} cannot be used: {0}")]
    Address(String),
    #[error("cannot keep track of what was sent: {0}")]
    Progress(#[from] io::Error),
    #[error("the collector has neither /v1/traces nor /v1/logs at that URL")]
    NoAddress,
    #[error("the collector did not take the {signal}: {why}")]
    #[diagnostic(help(
        "it must take OTLP over HTTP, usually on port 4318, with any credentials in {HEADERS}. Nothing is lost: the next export goes on from here"
    ))]
    Collector { signal: &'static str, why: String },
}

pub(crate) struct Exporter {
    runtime: tokio::runtime::Runtime,
    client: reqwest::Client,
    /// It may hold a key, so no message quotes it.
    base: Url,
    waits_out_outages: bool,
    /// The collector has no address for this one of the two signals.
    untaken: Option<&'static str>,
    progress: Progress,
    batch: [Request; 2],
    size: usize,
    /// How far each run will have been sent once the batch has.
    reached: BTreeMap<String, u64>,
    pub(crate) sent: u64,
}

impl Exporter {
    pub(crate) fn new(
        home: &Home,
        url: &str,
        filters: &str,
        waits_out_outages: bool,
    ) -> Result<Self, ExportError> {
        let written = std::env::var(HEADERS).unwrap_or_default();
        let decoded = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        let pairs = written
            .split(',')
            .filter_map(|pair| pair.split_once('='))
            .map(|(name, value)| (name.to_owned(), decoded(value)));
        let remote = Remote::new(url, pairs).map_err(|error| ExportError::Address(error.to_string()))?;
        let (mut base, headers): (_, HeaderMap) = (remote.url().clone(), remote.headers().clone());
        let path = base
            .path()
            .trim_end_matches('/')
            .trim_end_matches("/v1/traces")
            .trim_end_matches("/v1/logs")
            .to_owned();
        base.set_path(&path);
        let client = if net::is_loopback(&base) { net::client().no_proxy() } else { net::client() };
        let client = client.default_headers(headers).timeout(REPLY_TIME).build();
        Ok(Self {
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()?,
            client: client.map_err(|error| ExportError::Address(net::explain(&error)))?,
            progress: Progress::lock(home, &format!("{base} {filters}"))?,
            base,
            waits_out_outages,
            untaken: None,
            batch: Default::default(),
            size: 0,
            reached: BTreeMap::new(),
            sent: 0,
        })
    }

    pub(crate) fn finished_runs(&self) -> BTreeSet<String> {
        self.progress.sent.iter().filter(|(_, count)| **count == ALL).map(|(run, _)| run.clone()).collect()
    }

    /// `number` calls of its run came before it.
    pub(crate) fn add(&mut self, call: &CallRow, number: u64) -> Result<(), ExportError> {
        if self.progress.sent.get(&call.run).is_some_and(|sent| number < *sent) {
            return Ok(());
        }
        let items = conventions::items_of(call);
        self.size += items[0].encoded_len();
        self.batch.iter_mut().zip(items).for_each(|(request, item)| request.resources.push(item));
        self.reached.insert(call.run.clone(), number + 1);
        if self.size > BATCH_SIZE { self.flush() } else { Ok(()) }
    }

    pub(crate) fn finish_run(&mut self, run: &str) {
        self.reached.insert(run.to_owned(), ALL);
    }

    pub(crate) fn flush(&mut self) -> Result<(), ExportError> {
        let batch = std::mem::take(&mut self.batch);
        for (signal, request) in SIGNALS.into_iter().zip(&batch) {
            if request.resources.is_empty() || self.untaken == Some(signal) {
                continue;
            }
            match self.runtime.block_on(self.deliver(signal, request.encode_to_vec().into())) {
                // Some backends take only traces, or only logs. Each of the two holds the whole call.
                Err(ExportError::NoAddress) if self.untaken.is_none() => {
                    warn(&format!("the collector takes no {signal}, so those are not sent"));
                    self.untaken = Some(signal);
                }
                other => other?,
            }
        }
        (self.sent, self.size) = (self.sent + batch[0].resources.len() as u64, 0);
        Ok(self.progress.note(std::mem::take(&mut self.reached))?)
    }

    async fn deliver(&self, signal: &'static str, body: bytes::Bytes) -> Result<(), ExportError> {
        let mut url = self.base.clone();
        url.set_path(&format!("{}/v1/{signal}", self.base.path().trim_end_matches('/')));
        let (mut pause, mut tries) = (FIRST_PAUSE, 0);
        loop {
            let sending = self
                .client
                .post(url.clone())
                .header(CONTENT_TYPE, "application/x-protobuf")
                .body(body.clone());
            let (why, wait) = match sending.send().await {
                Ok(response) if response.status().is_success() => {
                    tell_of_rejections(signal, response).await;
                    return Ok(());
                }
                Ok(response) if response.status() == StatusCode::NOT_FOUND => {
                    return Err(ExportError::NoAddress);
                }
                Ok(response) => {
                    let (status, why) = (response.status(), format!("HTTP {}", response.status()));
                    if !status.is_server_error()
                        && ![StatusCode::TOO_MANY_REQUESTS, StatusCode::REQUEST_TIMEOUT].contains(&status)
                    {
                        return Err(ExportError::Collector { signal, why });
                    }
                    let asked = response
                        .headers()
                        .get(RETRY_AFTER)
                        .and_then(|value| value.to_str().ok()?.parse().ok());
                    (
                        why,
                        asked.map_or(pause, |seconds| {
                            Duration::from_secs(seconds).clamp(pause, 4 * LONGEST_PAUSE)
                        }),
                    )
                }
                Err(error) => (net::explain(&error), pause),
            };
            tries += 1;
            if !self.waits_out_outages && tries == TRIES_WITHOUT_FOLLOW {
                return Err(ExportError::Collector { signal, why });
            } else if tries == 1 {
                warn(&format!("the collector did not take the {signal} ({why}); trying again"));
            }
            tokio::time::sleep(wait).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }
}

/// The protocol forbids sending these again.
async fn tell_of_rejections(signal: &str, mut response: reqwest::Response) {
    let answer =
        response.chunk().await.ok().flatten().and_then(|body| Response::decode(body).ok()?.partial_success);
    if let Some(partial) = answer.filter(|partial| partial.rejected > 0) {
        warn(&format!(
            "the collector dropped {} of the {signal}: {}",
            partial.rejected,
            shortened(&partial.error_message, 300)
        ));
    }
}

//! Carries the requests of `openidconnect` to the provider.

use std::time::Duration;

use futures::future::BoxFuture;
use openidconnect::{AsyncHttpClient, HttpRequest, HttpResponse};

use crate::net;

const REPLY_TIME: Duration = Duration::from_secs(10);
const LARGEST_REPLY: usize = 1 << 20;

pub(super) struct Http(reqwest::Client);

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Failed(String);

impl From<reqwest::Error> for Failed {
    fn from(error: reqwest::Error) -> Self {
        Self(net::explain(&error))
    }
}

impl Http {
    pub(super) fn new() -> Result<Self, Failed> {
        Ok(Self(net::client().timeout(REPLY_TIME).build()?))
    }
}

impl<'c> AsyncHttpClient<'c> for Http {
    type Error = Failed;
    type Future = BoxFuture<'c, Result<HttpResponse, Failed>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(async move {
            let request = reqwest::Request::try_from(request)?;
            if !net::is_private(request.url()) {
                return Err(Failed("it names an address without https".to_owned()));
            }
            let mut received = self.0.execute(request).await?;
            let mut response = HttpResponse::default();
            (*response.status_mut(), *response.headers_mut()) =
                (received.status(), received.headers().clone());
            while let Some(chunk) = received.chunk().await? {
                response.body_mut().extend_from_slice(&chunk);
                if response.body().len() > LARGEST_REPLY {
                    return Err(Failed("its reply is larger than 1 MiB".to_owned()));
                }
            }
            Ok(response)
        })
    }
}

//! `countersign serve`.

use std::io::{IsTerminal, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use miette::{IntoDiagnostic, WrapErr};

use super::approvals::until_stopped;
use crate::config::Home;
use crate::hub::{Hub, own_token_file};
use crate::inbox::LocalStore;
use crate::net::{Guard, ListenAddress, Token, Tokens};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// A port on loopback, or IP:PORT
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8787")]
    listen: ListenAddress,
    /// Admit these tokens: TOKEN or NAME TOKEN, one a line [default: one kept in the state folder]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Also answer to this DNS name, as when behind a reverse proxy
    #[arg(long, value_name = "NAME")]
    host: Vec<String>,
}

pub(super) fn run(args: Args) -> miette::Result<ExitCode> {
    let home = Home::locate()?;
    let token_file = match args.token_file {
        Some(file) => file,
        None => own_token_file(&home)
            .into_diagnostic()
            .wrap_err_with(|| format!("cannot keep a token in {}", home.state_dir().display()))?,
    };
    let tokens = Tokens::read(&token_file)?;
    until_stopped(async {
        let (listener, address) = args.listen.bind().await?;
        let store = LocalStore::new(&home);
        store.attach().await?;
        if !args.listen.is_loopback() {
            let warning = "warning: this is plain HTTP, so the network can read the token and every call. \
                           Put TLS or a private tunnel in front of it.";
            let _ = writeln!(std::io::stderr(), "{warning}");
        }
        // Output that is not for a terminal may be a log, so it gets no token.
        let token = Token::read(&token_file).ok().filter(|_| std::io::stdout().is_terminal());
        // Nobody has to read this for the hub to be of use.
        let _ = writeln!(std::io::stdout(), "{}\nToken: {}", links(address, token), token_file.display());
        let hub = Hub { store: Arc::new(store), home };
        hub.serve(listener, tokens, Guard::new(args.host)).await.into_diagnostic()?;
        Ok(ExitCode::SUCCESS)
    })
}

fn links(mut address: SocketAddr, token: Option<Token>) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let encoded =
        |token: Token| url::form_urlencoded::byte_serialize(token.expose().as_bytes()).collect::<String>();
    let fragment = token.map(|token| format!("#token={}", encoded(token))).unwrap_or_default();
    format!("Page:  http://{address}/{fragment}\nAPI:   http://{address}/rpc")
}

//! Finds the hosts and files in the arguments of network clients.

use super::{Behaviour, CommandLine, NestedRun, Transfer, listed};
use crate::action::files::Usage;
use crate::action::{CommandKind, CommandRole, SideEffect, Walk, Word};

const GITHUB: &str = "github.com";

/// The URL that `word` is, or the host in `host:path`.
pub(super) fn remote_host(word: &Word) -> Option<Word> {
    if word.text.contains("://") {
        return Some(word.clone());
    }
    let end = word.text.find("]:").map(|bracket| bracket + 1).or_else(|| word.text.find(':'))?;
    let host = word.text.get(..end).filter(|host| !host.is_empty() && !host.contains('/'))?;
    Some(if end <= word.known_prefix().len() { Word::new(host) } else { Word::unknown(host) })
}

pub(super) fn each_operand(line: &CommandLine, behaviour: &mut Behaviour) {
    behaviour.hosts.extend(line.operands.iter().map(|url| ((*url).clone(), "http")));
}

pub(super) fn first_operand(line: &CommandLine, behaviour: &mut Behaviour) {
    let host = line.operands.first().map(|word| remote_host(word).unwrap_or_else(|| (*word).clone()));
    behaviour.hosts.extend(host.map(|host| (host, "tcp")));
}

/// Notes the files that values such as `@file` and `name=@file` send.
pub(super) fn attached_files(line: &CommandLine, behaviour: &mut Behaviour) {
    let sent = "-d -F -H --data --data-binary --data-ascii --data-urlencode --json --form --header --field";
    for value in line.values(sent) {
        let known = value.known_prefix();
        let marker = known.find('=').filter(|_| !known.starts_with('@')).map_or(0, |equals| equals + 1);
        if known
            .get(marker..)
            .is_some_and(|rest| rest.starts_with('@') || marker > 0 && rest.starts_with('<'))
        {
            let file = value.after(marker + 1);
            let name = file.literal().and_then(|name| name.split(';').next()).map(Word::new);
            behaviour.file(&name.unwrap_or(file), Usage::READ);
        }
    }
}

pub(super) fn curl(line: &CommandLine, behaviour: &mut Behaviour) {
    each_operand(line, behaviour);
    attached_files(line, behaviour);
    let has_body = line.has(
        "-d -F --data --data-raw --data-binary --data-ascii --data-urlencode --json --form --form-string",
    );
    let implied = line
        .has("-T --upload-file")
        .then_some("PUT")
        .or((has_body && !line.has("-G --get")).then_some("POST"));
    if !listed(
        "GET HEAD OPTIONS",
        &note_method(line.values("-X --request").last(), implied, &[], line, behaviour),
    ) {
        behaviour.publishes();
    }
    for value in line.values("--data-urlencode --url-query --variable") {
        if let Some(at) = value.known_prefix().split('=').next().and_then(|name| name.find('@')) {
            behaviour.file(&value.after(at + 1), Usage::READ);
        }
    }
    // Curl expands braces itself.
    if !line.has("-g --globoff") {
        let has_braces = |url: &Word| url.text.split('/').take(3).any(|part| part.contains('{'));
        for (url, _) in behaviour.hosts.iter_mut().filter(|(url, _)| !url.is_unknown() && has_braces(url)) {
            *url = Word::unknown(url.text());
        }
        for files in line.values("-T --upload-file").filter(|files| files.text.contains(['{', '['])) {
            behaviour.file(&Word::unknown(files.text()), Usage::READ);
        }
    }
    // These choose the real destination in ways that the URL does not show.
    let hidden =
        line.values("-K --config --resolve --connect-to").map(|value| (Word::unknown(value.text()), "http"));
    behaviour.hosts.extend(hidden);
    let folder = line.values("--output-dir").last();
    if line.has("-O --remote-name --remote-name-all") {
        saves_under_own_names(line, folder, behaviour);
    }
    for name in line.values("-o --output").filter(|_| folder.is_some()) {
        saves(folder, name.text(), behaviour);
    }
}

pub(super) fn wget(line: &CommandLine, behaviour: &mut Behaviour) {
    each_operand(line, behaviour);
    if line.has("--post-data --post-file --body-data --body-file --method") {
        behaviour.publishes();
    }
    if !line.has("-O --output-document --spider") {
        saves_under_own_names(line, line.values("-P --directory-prefix").last(), behaviour);
    }
}

fn saves_under_own_names(line: &CommandLine, folder: Option<&Word>, behaviour: &mut Behaviour) {
    for url in line.operands.iter().filter(|url| !url.is_unknown()) {
        let path = url.text.split(['?', '#']).next().unwrap_or_default();
        saves(folder, path.rsplit('/').next().unwrap_or_default(), behaviour);
    }
}

fn saves(folder: Option<&Word>, name: &str, behaviour: &mut Behaviour) {
    behaviour.file(&Word::new(format!("{}/{name}", folder.map_or(".", Word::text))), Usage::WRITE);
}

pub(super) fn httpie(line: &CommandLine, behaviour: &mut Behaviour) {
    let is_method =
        |word: &&&Word| listed("GET POST PUT PATCH DELETE HEAD OPTIONS", &word.text.to_ascii_uppercase());
    let mut operands = line.operands.iter().skip_while(is_method);
    let url = operands
        .next()
        .map(|url| if url.text.starts_with(':') { Word::new("localhost") } else { (*url).clone() });
    behaviour.hosts.extend(url.map(|url| (url, "http")));
    for item in operands {
        if let Some(at) = item.known_prefix().find('@') {
            behaviour.mention(&item.after(at + 1));
        }
    }
}

pub(super) fn ssh(line: &CommandLine, behaviour: &mut Behaviour) {
    behaviour.hosts.extend(line.skipped.iter().map(|host| ((*host).clone(), "ssh")));
    for setting in line.values("-o") {
        let key = setting.known_prefix().split(['=', ' ']).next().unwrap_or_default().to_ascii_lowercase();
        match key.as_str() {
            "proxycommand" | "localcommand" | "remotecommand" | "knownhostscommand" => {
                behaviour.runs.push(NestedRun::script(setting.after(key.len() + 1)));
            }
            "hostname" | "proxyjump" => behaviour.hosts.push((setting.after(key.len() + 1), "ssh")),
            _ => {}
        }
    }
    if line.rest.is_empty() {
        behaviour
            .runs
            .extend(line.input.filter(|script| script.literal().is_some()).cloned().map(NestedRun::script));
    }
}

/// `scp` and `rsync`, of whose operands some are here and some are not.
pub(super) fn remote_copy(line: &CommandLine, behaviour: &mut Behaviour) {
    let Some((target, sources)) = line.operands.split_last() else { return };
    let recursive = line.has("-r -a --recursive --archive");
    let only_excludes = !line.has("--include -f --filter");
    let filters = line.values("--exclude").filter(|name| only_excludes && !name.is_unknown());
    let walk = Walk { filters: filters.map(|name| format!("!{}", name.text)).collect(), ..Walk::default() }
        .bounded();
    for source in sources {
        match remote_host(source) {
            Some(host) => behaviour.hosts.push((host, "ssh")),
            None => behaviour
                .file(source, if recursive { Usage::READ.walking(walk.clone()) } else { Usage::READ }),
        }
    }
    match remote_host(target) {
        Some(host) => behaviour.hosts.push((host, "ssh")),
        None if line.options.iter().any(|option| option.name.starts_with("--del")) => {
            behaviour.file(target, Usage::DELETE.walking(walk));
        }
        None => {
            let name = |source: &&Word| match source.literal().and_then(|text| text.rsplit(':').next()) {
                // With a final slash, rsync copies what is in the folder.
                Some(path) => Word::new(if path.ends_with('/') { "." } else { path }),
                None => (*source).clone(),
            };
            let (sources, target) = (sources.iter().map(name).collect(), (*target).clone());
            behaviour.transfer = Some(Transfer { sources, target, recursive, into_folder: None });
        }
    }
    behaviour.network |= !behaviour.hosts.is_empty();
}

pub(super) fn netcat(line: &CommandLine, behaviour: &mut Behaviour) {
    if line.has("-e -c --exec --sh-exec") {
        behaviour.kinds.insert(CommandKind::OpensShell);
    }
    if line.has("-l --listen") {
        behaviour.effects.insert(SideEffect::NetworkInbound);
    } else {
        first_operand(line, behaviour);
    }
}

pub(super) fn socat(line: &CommandLine, behaviour: &mut Behaviour) {
    for address in &line.operands {
        let Some((kind, rest)) = address.text.split_once(':') else { continue };
        let target = Word::new(rest.split(',').next().unwrap_or_default());
        match kind.to_ascii_lowercase().as_str() {
            "exec" | "system" | "shell" => {
                behaviour.runs.push(NestedRun::script(target));
                behaviour.kinds.insert(CommandKind::OpensShell);
            }
            "open" | "file" | "gopen" => behaviour.file(&target, Usage::READ),
            kind if kind.ends_with("listen") => behaviour.effects.insert(SideEffect::NetworkInbound),
            kind if ["tcp", "udp", "ssl", "openssl"].iter().any(|start| kind.starts_with(start)) => {
                behaviour.hosts.push((target, "tcp"));
            }
            _ => {}
        }
    }
}

pub(super) fn dig(line: &CommandLine, behaviour: &mut Behaviour) {
    for name in line.operands.iter().filter(|word| word.text.contains('.') || word.is_unknown()) {
        behaviour.hosts.push((name.after(usize::from(name.text.starts_with('@'))), "dns"));
    }
}

/// Notes the server of `gh`, last among the hosts.
pub(super) fn github(line: &CommandLine, behaviour: &mut Behaviour) {
    let value_of = |names: &'static str| {
        let joined = line.arguments.iter().filter_map(move |word| {
            let (name, _) = word.text.split_once('=').filter(|(name, _)| listed(names, name))?;
            Some(word.after(name.len() + 1))
        });
        line.arguments
            .windows(2)
            .filter(move |pair| listed(names, pair[0].text()))
            .map(|pair| pair[1].clone())
            .chain(joined)
    };
    // A repository may be given as `HOST/OWNER/NAME`.
    let host_of =
        |repository: Word| match repository.literal().map(|name| name.trim_start_matches("https://")) {
            Some(name) => name.split('/').nth(2).and(name.split('/').next()).map(Word::new),
            None => Some(repository),
        };
    let named = value_of("--hostname")
        .chain(value_of("-R --repo").filter_map(host_of))
        .find(|host| host.text != GITHUB);
    if named.is_some() {
        behaviour.acts();
    }
    if behaviour.role != CommandRole::ReadOnly {
        behaviour.hosts.push((named.unwrap_or_else(|| Word::new(GITHUB)), "https"));
    }
}

/// `gh api` and its like, which only read as long as they send nothing.
pub(super) fn method(line: &CommandLine, behaviour: &mut Behaviour) {
    attached_files(line, behaviour);
    behaviour.hosts.extend(
        line.operands.iter().filter(|word| word.text.contains("://")).map(|url| ((*url).clone(), "https")),
    );
    let fields = || line.values("-f -F --field --raw-field");
    let has_body = fields().next().is_some() || line.has("--input");
    let is_plain =
        |field: &Word| field.literal().is_some_and(|text| !text.contains("=@") && !text.contains("mutation"));
    let is_graphql_query =
        line.first() == "graphql" && !line.has("--input -X --method") && fields().all(is_plain);
    let method =
        note_method(line.values("-X --method").last(), has_body.then_some("POST"), &["api"], line, behaviour);
    let is_overridden = line
        .values("-H --header")
        .any(|header| header.literal().is_none_or(|text| text.to_lowercase().contains("override")));
    if !(listed("GET HEAD", &method) && !line.has("--input") && fields().all(is_plain) || is_graphql_query)
        || is_overridden
    {
        behaviour.publishes();
    }
}

/// Returns the HTTP method, and spells the command with it in capitals for deny and ask rules.
fn note_method(
    given: Option<&Word>,
    implied: Option<&str>,
    subcommand: &[&str],
    line: &CommandLine,
    behaviour: &mut Behaviour,
) -> String {
    let method =
        given.map(|word| word.literal().unwrap_or("?")).or(implied).unwrap_or("GET").to_ascii_uppercase();
    if given.map_or(implied.is_some(), |word| word.literal().is_some_and(|text| text != method)) {
        let start = subcommand.iter().copied().chain(["-X", &method]).map(Word::new);
        behaviour.also.push(start.chain(line.arguments.iter().cloned()).collect());
    }
    method
}

//! Gives the sandbox its own copy of a repository's configuration, and carries out only which branch tracks which.
//!
//! Git replaces the file by renaming, which a mount on it would refuse inside and be dropped by outside. But git
//! follows a link. So while a sandbox runs, `config` is a link into a folder beside it, on which the copy is mounted.
//! The last run to use the link puts the file back. One that a killed run leaves does no harm.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::sandbox::mirror::{Stamp, read_plain_file};
use crate::transport::warn;
use countersign_policy::policy::GIT_CONFIG_FOLDER;
use countersign_policy::text::{printable, shortened};
use countersign_store::files::Draft;
use countersign_store::real_disk::git_output;

const CONFIG: &str = "config";
/// Git holds its lock for a moment, and so does another run that makes or removes the link.
const MOST_TRIES: usize = 100;

type Entries = BTreeMap<String, String>;

#[derive(Debug)]
pub(in crate::sandbox) struct PrivateConfig {
    link: Link,
    copy: PathBuf,
    /// Settings that only the copy has.
    additions: String,
    /// The real file and the copy when they were last compared, and what the copy held then.
    seen: [Option<Stamp>; 2],
    entries: Entries,
}

impl PrivateConfig {
    /// The copy goes into `folder`. `None` if `config` is a link of someone else's, or the file system has no links.
    pub(in crate::sandbox) fn new(
        repository: &Path,
        folder: &Path,
        additions: String,
    ) -> io::Result<Option<Self>> {
        let Some(link) = Link::hold(repository)? else { return Ok(None) };
        Ok(Some(Self {
            link,
            copy: folder.join(CONFIG),
            additions,
            seen: [None; 2],
            entries: Entries::new(),
        }))
    }

    pub(in crate::sandbox) fn update(&mut self) -> io::Result<()> {
        let real = self.link.folder.join(CONFIG);
        let is_changed_outside = Stamp::of(&real) != self.seen[0];
        if let now @ Some(_) = Stamp::of(&self.copy).filter(|now| Some(*now) != self.seen[1]) {
            let entries = entries_of(&read_plain_file(&self.copy)?, &self.link.folder)?;
            self.carry_out(&entries, &real)?;
            (self.seen, self.entries) = ([Stamp::of(&real), now], entries);
        }
        if is_changed_outside {
            self.seen[0] = Stamp::of(&real);
            let content = [fs::read(&real)?, self.additions.clone().into_bytes()].concat();
            Draft::new(&self.copy, &content)?.replace()?;
            self.seen[1] = Stamp::of(&self.copy);
            self.entries = entries_of(&content, &self.link.folder)?;
        }
        Ok(())
    }

    fn carry_out(&self, now: &Entries, real: &Path) -> io::Result<()> {
        let changed = now.iter().filter(|(key, value)| self.entries.get(*key) != Some(value));
        let removed = self.entries.keys().filter(|key| !now.contains_key(*key));
        let changes = changed.map(|(key, value)| (key, Some(value))).chain(removed.map(|key| (key, None)));
        let known = entries_of(&fs::read(real)?, &self.link.folder)?;
        for (key, value) in changes {
            // A path or an address in place of a remote's name would send a later push anywhere.
            let is_remote = |name: &String| name == "." || known.contains_key(&format!("remote.{name}.url"));
            let is_tracking = match key.strip_prefix("branch.").and_then(|rest| rest.rsplit_once('.')) {
                Some((_, "remote" | "pushremote")) => value.is_none_or(is_remote),
                Some((_, "merge")) => value.is_none_or(|name| name.starts_with("refs/")),
                Some((_, "rebase" | "description")) => true,
                _ => false,
            };
            if is_tracking {
                let action = if value.is_some() { "--replace-all" } else { "--unset-all" };
                let words =
                    ["config", "--file", CONFIG, action, key].into_iter().chain(value.map(String::as_str));
                git_output(&self.link.folder, &words.collect::<Vec<_>>());
            } else if value.is_some() {
                warn(&format!(
                    "git's `{}` was set in the sandbox, and holds only there",
                    printable(&shortened(key, 100))
                ));
            }
        }
        Ok(())
    }
}

/// The settings in `content`. Git reads them from a file in `folder`, where no child can swap it.
fn entries_of(content: &[u8], folder: &Path) -> io::Result<Entries> {
    let file = tempfile::NamedTempFile::new_in(folder)?;
    fs::write(&file, content)?;
    let listed = git_output(folder, &["config", "-z", "--list", "--file", &file.path().to_string_lossy()]);
    let listed = listed.ok_or_else(|| io::Error::other("git cannot read it"))?;
    let listed = String::from_utf8_lossy(&listed);
    let pairs = listed.split_terminator('\0').map(|entry| entry.split_once('\n').unwrap_or((entry, "true")));
    Ok(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
}

/// The link at `config`. Each run that relies on it holds a shared lock on its folder.
#[derive(Debug)]
struct Link {
    folder: PathBuf,
    lock: File,
}

impl Link {
    fn hold(repository: &Path) -> io::Result<Option<Self>> {
        let (config, folder) = (repository.join(CONFIG), repository.join(GIT_CONFIG_FOLDER));
        let target = Path::new(GIT_CONFIG_FOLDER).join(CONFIG);
        for _ in 0..MOST_TRIES {
            if folder.is_symlink() || fs::read_link(&config).is_ok_and(|own| own != target) {
                return Ok(None);
            }
            let opened = fs::create_dir_all(&folder).and_then(|()| File::open(&folder));
            if opened.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::NotFound) {
                return Ok(None);
            }
            let is_current = |lock: &File| matches!((lock.metadata(), folder.metadata()), (Ok(own), Ok(now)) if own.ino() == now.ino());
            if let Some(lock) = opened.ok().filter(|lock| lock.try_lock_shared().is_ok() && is_current(lock))
            {
                let link = Self { folder: folder.clone(), lock };
                match under_gits_lock(&config, || {
                    if config.is_symlink() { Ok(()) } else { link.make(&config, &target) }
                }) {
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                    made => return Ok(made.ok().map(|()| link)),
                }
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Err(io::Error::other("config.lock stays there. Remove it if no git is running"))
    }

    /// At every moment, `config` leads to the whole configuration.
    fn make(&self, config: &Path, target: &Path) -> io::Result<()> {
        let (real, link) = (self.folder.join(CONFIG), self.folder.join("link"));
        let draft = Draft::new(&real, fs::read(config)?)?;
        draft.set_permissions(config.metadata()?.permissions())?;
        draft.replace()?;
        let _ = fs::remove_file(&link);
        std::os::unix::fs::symlink(target, &link)?;
        fs::rename(link, config)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let (real, config) = (self.folder.join(CONFIG), self.folder.with_file_name(CONFIG));
        // If this fails, the next run tries again.
        if self.lock.try_lock().is_ok() {
            let put_back = || if config.is_symlink() { fs::rename(&real, &config) } else { Ok(()) };
            let _ = under_gits_lock(&real, put_back).and_then(|()| fs::remove_dir_all(&self.folder));
        }
    }
}

/// Keeps git from writing `file` meanwhile.
fn under_gits_lock(file: &Path, work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let lock = file.with_extension("lock");
    File::create_new(&lock)?;
    let outcome = work();
    fs::remove_file(lock).and(outcome)
}
